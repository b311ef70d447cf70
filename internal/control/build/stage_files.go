package build

import (
	"archive/tar"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/hexid"
	"github.com/yurt-sandbox/yurt/internal/recipe"
)

// maxMatches bounds the files and directories that one pattern names, since a guest may list any number.
const maxMatches = 10_000

// findTaken names the upload for a copy from a stage, and reports whether it is stored. No caller can send an upload of such a name.
// head is the stage's last snapshot, if it has one, and base is the build that it began with.
func (b *builder) findTaken(ctx context.Context, head, base string, c *recipe.Copy) (found bool, err error) {
	content := cmp.Or(head, base, rand.Text()) // a built-in template may differ from node to node
	name := recipe.Upload("stage:" + hexid.Digest(fmt.Sprintf("%s %q", content, c.Sources)))
	b.taken[c] = name
	b.uploads[name], found, err = b.own.FindUpload(ctx, string(name))
	return found, err
}

// take stores the files that a copy wants from a stage, as an upload, since a build has one sandbox at a time.
func (b *builder) take(ctx context.Context, from built, base string, c *recipe.Copy) error {
	if found, err := b.findTaken(ctx, from.head, base, c); found || err != nil {
		return err
	}
	name := b.taken[c]
	return pipe(func(archive io.Writer) error { return from.pack(ctx, c, tar.NewWriter(archive)) }, func(archive io.Reader) (err error) {
		b.uploads[name], err = b.service.storeUpload(ctx, b.caller.Tenant, b.own, name, archive)
		return err
	})
}

// pack writes what a copy's sources name in the guest, as recipe.EveryItem expects it.
func (w *stepRunner) pack(ctx context.Context, c *recipe.Copy, out *tar.Writer) error {
	items := 0
	for _, source := range c.Sources {
		matches, err := w.glob(ctx, source)
		for i := 0; err == nil && i < len(matches); i++ {
			items++
			err = w.packItem(ctx, matches[i], fmt.Sprint(items, "/"), out)
		}
		if fault.CodeOf(err) == fault.NotFound {
			return fault.Invalidf("stage %.100q has no %.100q", c.Stage, source)
		} else if err != nil {
			return err
		}
	}
	return out.Close()
}

// glob returns the paths that match a pattern of path.Match. A plain path is returned as it is.
func (w *stepRunner) glob(ctx context.Context, pattern string) ([]string, error) {
	pattern = path.Join("/", pattern)
	if !strings.ContainsAny(pattern, "*?[") {
		return []string{pattern}, nil
	}
	dirs, err := w.glob(ctx, path.Dir(pattern))
	if err != nil {
		return nil, err
	}
	var matches []string
	for _, dir := range dirs {
		entries, err := w.guest.List(ctx, superuser, dir, 1)
		if code := fault.CodeOf(err); err != nil && code != fault.NotFound && code != fault.Invalid { // Invalid is for a file
			return nil, err
		}
		for _, entry := range entries {
			if matched, _ := path.Match(path.Base(pattern), entry.Name); matched {
				matches = append(matches, path.Join(dir, entry.Name))
			}
			if last := len(matches) - 1; last >= maxMatches || last >= 0 && len(matches[last]) > recipe.MaxPathBytes {
				return nil, fault.Invalidf("%.100q matches over %d files, or too long a path; copy their directory", pattern, maxMatches)
			}
		}
	}
	return matches, nil
}

func (w *stepRunner) packItem(ctx context.Context, name, prefix string, out *tar.Writer) error {
	if isDir, err := w.isDir(ctx, name); err != nil {
		return err
	} else if isDir {
		prefix += "directory/"
		if err := out.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: prefix}); err != nil {
			return err
		}
	}
	archive, err := w.guest.Exact().ReadArchive(ctx, superuser, name)
	if err != nil {
		return err
	}
	defer archive.Close()
	for in := tar.NewReader(archive); ; {
		header, err := in.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			if header.Name, header.Format = prefix+header.Name, tar.FormatUnknown; header.Typeflag == tar.TypeLink {
				header.Linkname = prefix + header.Linkname
			}
			err = out.WriteHeader(header)
		}
		if err == nil {
			_, err = io.Copy(out, in)
		}
		if err != nil {
			return err
		}
	}
}
