package recipe

import (
	"archive/tar"
	"bufio"
	"compress/gzip"
	"errors"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/yurt-sandbox/yurt/internal/fault"
)

// EveryItem is the source of a copy whose upload has been packed for it, with each file or directory at NUMBER/NAME.
const EveryItem = "*/*"

// MaxPathBytes is Linux's limit.
const MaxPathBytes = 4095

// These bound the names that one copy remembers.
const (
	maxEntries    = 1_000_000
	maxNamesBytes = 128 << 20
)

// partsOf splits a path of an archive, and reports whether it stays inside. The root has no parts.
func partsOf(name string) (parts []string, inside bool) {
	if name = path.Clean(strings.TrimLeft(name, "/")); name == "." {
		return nil, true
	}
	parts = strings.Split(name, "/")
	return parts, parts[0] != ".."
}

// source is one of a copy's, in parts.
type source []string

func sourceOf(pattern string) source {
	parts, _ := partsOf(pattern)
	if deep := slices.IndexFunc(parts, func(part string) bool { return strings.Contains(part, "**") || strings.Contains(part, "{") }); deep >= 0 {
		return parts[:deep]
	}
	return parts
}

func (s source) covers(name []string) bool {
	return len(name) >= len(s) && slices.EqualFunc(s, name[:len(s)], func(pattern, part string) bool {
		matched, _ := path.Match(pattern, part)
		return matched || pattern == part
	})
}

// Layout places the entries of a copy's upload in the guest.
type Layout struct {
	// Dir is where to unpack what Rewrite writes.
	Dir string

	copy    Copy
	sources []source
	rename  string // of the one file, if To is not a directory
}

// Lay reads the upload once, to see what is copied. to is the copy's destination, absolute and with its last slash.
func (c Copy) Lay(upload io.Reader, to string, isDir bool) (Layout, error) {
	l := Layout{Dir: path.Clean(to), copy: c, sources: []source{nil}}
	if len(c.Sources) > 0 {
		l.sources = nil
		for _, pattern := range c.Sources {
			l.sources = append(l.sources, sourceOf(pattern))
		}
	}
	used, files, hasDir := make([]bool, len(l.sources)), 0, false
	err := eachEntry(upload, func(header *tar.Header, name []string, _ io.Reader) error {
		for i, s := range l.sources {
			if s.covers(name) {
				used[i] = true
				if len(name) == len(s) && header.Typeflag != tar.TypeDir {
					files++
				} else {
					hasDir = true
				}
			}
		}
		return nil
	})
	if err != nil {
		return l, err
	}
	for i, s := range l.sources {
		// As with Docker, a pattern may match nothing.
		if !used[i] && len(s) > 0 && !strings.ContainsAny(c.Sources[i], "*?[") {
			return l, invalid("the uploaded files have no %.100q; check the path, and .dockerignore", c.Sources[i])
		}
	}
	switch {
	case isDir || hasDir || files == 0 || strings.HasSuffix(to, "/"):
	case files > 1:
		return l, invalid("%d files cannot all become %.100q; end the destination with a slash", files, to)
	default:
		l.Dir, l.rename = path.Dir(l.Dir), path.Base(l.Dir)
	}
	return l, nil
}

// places returns the names that an entry has under Dir, one for each source that covers it.
func (l Layout) places(name []string, isDir bool) (places []string) {
	for _, s := range l.sources {
		switch {
		case !s.covers(name):
		case len(name) > len(s):
			places = append(places, path.Join(name[len(s):]...))
		case isDir:
		case l.rename != "":
			places = append(places, l.rename)
		default:
			places = append(places, name[len(name)-1])
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(places)))
}

// Rewrite reads the upload again, and writes a plain tar archive of what is copied.
func (l Layout) Rewrite(to io.Writer, upload io.Reader) error {
	out := tar.NewWriter(to)
	placed := map[string]string{} // files, for the hard links to them
	err := eachEntry(upload, func(header *tar.Header, name []string, content io.Reader) error {
		for i, place := range l.places(name, header.Typeflag == tar.TypeDir) {
			entry := &tar.Header{Typeflag: header.Typeflag, Name: place, Linkname: header.Linkname, Mode: header.Mode & 0o777, ModTime: header.ModTime}
			if l.copy.Stage != "" {
				entry.Mode, entry.Uid, entry.Gid = header.Mode&0o7777, header.Uid, header.Gid
			}
			if l.copy.Mode != nil {
				entry.Mode = int64(*l.copy.Mode)
			}
			switch {
			case header.Typeflag == tar.TypeLink:
				target, _ := partsOf(header.Linkname)
				if entry.Linkname = placed[path.Join(target...)]; entry.Linkname == "" {
					return invalid("%.100q is a hard link to a file that is not copied", header.Name)
				} else if entry.Linkname == place {
					continue
				}
			case header.Typeflag == tar.TypeReg && i > 0: // its content can be read only once
				entry.Typeflag, entry.Linkname = tar.TypeLink, placed[path.Join(name...)]
			case header.Typeflag == tar.TypeReg:
				entry.Size, placed[path.Join(name...)] = header.Size, strings.Clone(place) // not a slice of a long header
			}
			if err := out.WriteHeader(entry); err != nil {
				return err
			}
			if _, err := io.CopyN(out, content, entry.Size); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	return out.Close()
}

// maxUnpacked bounds what an upload may grow to. No guest has a larger disk.
const maxUnpacked = 256 << 30

func eachEntry(upload io.Reader, visit func(header *tar.Header, name []string, content io.Reader) error) (err error) {
	buffered := bufio.NewReaderSize(upload, 64<<10)
	upload = buffered
	if magic, _ := buffered.Peek(2); string(magic) == "\x1f\x8b" {
		if upload, err = gzip.NewReader(buffered); err != nil {
			return errArchive(err)
		}
	}
	archive := tar.NewReader(io.LimitReader(upload, maxUnpacked))
	namesBytes := 0
	for range maxEntries {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return errArchive(err)
		}
		name, inside := partsOf(header.Name)
		switch namesBytes += len(header.Name); {
		case len(header.Name) > MaxPathBytes:
			return invalid("the uploaded archive's entry %.100q has a path of over %d bytes", header.Name, MaxPathBytes)
		case namesBytes > maxNamesBytes:
			return fault.New(fault.TooLarge, "the uploaded archive's paths have over %d MiB together", maxNamesBytes>>20)
		case header.Typeflag == tar.TypeXGlobalHeader || (len(name) == 0 && header.Typeflag == tar.TypeDir):
			continue
		case !inside || len(name) == 0:
			return invalid("the uploaded archive's entry %.100q leads out of it", header.Name)
		case !slices.Contains([]byte{tar.TypeReg, tar.TypeDir, tar.TypeSymlink, tar.TypeLink}, header.Typeflag):
			return invalid("the uploaded archive's entry %.100q is not a file, a directory or a link", header.Name)
		}
		if err := visit(header, name, archive); err != nil {
			return err
		}
	}
	return fault.New(fault.TooLarge, "the uploaded archive has over %d entries", maxEntries)
}

// errArchive leaves a failure of the store as it is.
func errArchive(err error) error {
	if fault.CodeOf(err) != fault.Internal {
		return err
	}
	return invalid("the upload is not a tar archive, plain or gzipped: %v", err)
}
