package image

import (
	"archive/tar"
	"bufio"
	"cmp"
	"errors"
	"io"
	"path"
	"strings"
)

// Linux's limits.
const (
	maxName     = 255
	maxPath     = 4095
	maxSymlinks = 40
)

// What one disk may cost the host. Entries that a later layer removes count too.
const (
	maxEntries  = 500_000
	maxMetadata = 128 << 20 // bytes of names, link targets and attributes
	// maxPaths is for the whole paths of the files that stay, which the ext4 writer keeps in memory.
	maxPaths = 256 << 20
	maxSteps = 128 * maxEntries
)

const (
	whiteoutPrefix = ".wh."
	opaqueMarker   = ".wh..wh..opq"
)

// entry is a name in a directory. Hard links share a file.
type entry struct {
	*file
	parent   *entry
	children map[string]*entry
	pathLen  int
	// layer is the last that wrote the entry, or anything below it.
	layer int
}

// tree is a file system in memory, with the files' bytes in content.
type tree struct {
	root *entry
	// overlay keeps whiteouts, for overlayfs to apply. Otherwise they are applied to the layers before.
	overlay bool
	layer   int

	content     *bufio.Writer
	contentSize int64

	budget, storedBudget, contentBudget, entries, metadata, paths, steps *budget
}

func newTree(content io.Writer, limit int64) *tree {
	t := &tree{
		root:    &entry{file: impliedDir(), children: map[string]*entry{}},
		content: bufio.NewWriterSize(content, 256<<10),
		budget:  byteBudget(limit), storedBudget: byteBudget(limit), contentBudget: byteBudget(limit),
		entries:  newBudget(maxEntries, "there are over %d files; leave some out", maxEntries),
		metadata: newBudget(maxMetadata, "names, links and attributes take over %d MiB; leave some files out", maxMetadata>>20),
		paths:    newBudget(maxPaths, "the files' paths take over %d MiB together; leave some files out, or shorten their directories' names", maxPaths>>20),
		steps:    newBudget(maxSteps, "too many files lie behind deep directories or long chains of links; leave some out"),
	}
	t.root.parent = t.root
	return t
}

func (t *tree) apply(layer io.Reader) error {
	t.layer++
	archive := tar.NewReader(layer)
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil && !errors.Is(err, tar.ErrInsecurePath) {
			return err
		}
		if err := t.add(header, archive); err != nil {
			return err
		}
	}
}

// split makes a name relative to the root, above which ".." does not lead.
func split(name string) (dir, base string) { return path.Split(path.Clean("/" + name)) }

func (t *tree) add(header *tar.Header, content io.Reader) error {
	if err := t.steps.take(1); err != nil || header.Typeflag == tar.TypeXGlobalHeader {
		return err
	}
	if max(len(header.Name), len(header.Linkname)) > maxPath {
		return invalid("the path or the link %.100q is longer than %d bytes", header.Name, maxPath)
	}
	dirName, base := split(header.Name)
	switch {
	case strings.Contains(dirName, "/"+whiteoutPrefix): // the bookkeeping of aufs, in old images
		return nil
	case strings.HasPrefix(base, whiteoutPrefix):
		return t.whiteOut(dirName, base)
	}
	added, err := t.fileOf(header, content)
	if err != nil {
		return err
	}
	if base == "" {
		if !added.isDir() {
			return invalid("%.100q would replace the root directory", header.Name)
		}
		t.root.file = added
		return nil
	}
	dir, err := t.directory(dirName, true)
	if err != nil {
		return err
	}
	_, err = t.put(dir, base, added)
	return err
}

func (t *tree) fileOf(header *tar.Header, content io.Reader) (*file, error) {
	if header.Typeflag == tar.TypeLink {
		dirName, base := split(header.Linkname)
		dir, err := t.directory(dirName, false)
		if err != nil {
			return nil, err
		}
		if dir == nil || dir.children[base] == nil || dir.children[base].isDir() || dir.children[base].file == whiteout {
			return nil, invalid("%.100q is a hard link to %.100q, which is missing or a directory", header.Name, header.Linkname)
		}
		return dir.children[base].file, nil
	}
	f, err := newFile(header)
	if err != nil {
		return nil, err
	}
	// The holes of a sparse file are not in the archive, so its size is charged apart.
	if err := cmp.Or(t.metadata.take(f.metadataSize()), t.contentBudget.take(f.size)); err != nil {
		return nil, err
	}
	f.offset = t.contentSize
	t.contentSize += f.size
	_, err = io.CopyN(t.content, byteBudget(f.size).meter(content), f.size)
	return f, err
}

// put replaces whatever has the name, except that a directory keeps the content of one before it.
func (t *tree) put(dir *entry, name string, f *file) (*entry, error) {
	e := &entry{file: f, parent: dir, pathLen: dir.pathLen + 1 + len(name), layer: t.layer}
	if len(name) > maxName || e.pathLen > maxPath {
		return nil, invalid("the name %.100q is longer than %d bytes, or its path than %d", name, maxName, maxPath)
	}
	if err := cmp.Or(t.entries.take(1), t.metadata.take(int64(len(name)))); err != nil {
		return nil, err
	}
	for above := dir; above.layer != t.layer; above = above.parent {
		above.layer = t.layer
	}
	if f.isDir() {
		switch old := dir.children[name]; {
		case old == nil:
		case old.isDir():
			f.opaque = old.opaque
			old.file, old.layer = f, t.layer
			return old, nil
		default:
			f.opaque = t.overlay
		}
		e.children = map[string]*entry{}
	}
	dir.children[strings.Clone(name)] = e // a part of a header would keep all of it in memory
	return e, nil
}

// directory follows a path, and the symbolic links on it, without leaving the tree.
// If there is no such directory it makes one, or without create returns nil.
func (t *tree) directory(name string, create bool) (dir *entry, err error) {
	dir = t.root
	for rest, links := name, 0; rest != ""; {
		if err := t.steps.take(1); err != nil {
			return nil, err
		}
		var part string
		part, rest, _ = strings.Cut(rest, "/")
		switch next := dir.children[part]; {
		case part == "" || part == ".":
		case part == "..":
			dir = dir.parent
		case next != nil && next.isDir():
			dir = next
		case next != nil && next.kind == tar.TypeSymlink && !t.overlay:
			if links++; links > maxSymlinks {
				return nil, invalid("the path %.100q leads through a loop of symbolic links", name)
			}
			if rest = next.target + "/" + rest; path.IsAbs(next.target) {
				dir = t.root
			}
			if err := t.steps.take(int64(len(rest) / 64)); err != nil {
				return nil, err
			}
		case !create:
			return nil, nil
		case next == nil || next.file == whiteout:
			if dir, err = t.put(dir, part, impliedDir()); err != nil {
				return nil, err
			}
		default:
			return nil, invalid("the path %.100q leads through %.100q, which is not a directory", name, part)
		}
	}
	return dir, nil
}

// whiteout is how overlayfs marks a name as removed.
var whiteout = &file{kind: tar.TypeChar}

// whiteOut hides what the layers below have. What its own layer has stays, whichever of the two comes first.
func (t *tree) whiteOut(dirName, marker string) error {
	name := strings.TrimPrefix(marker, whiteoutPrefix)
	switch {
	case name == "" || name == "." || name == "..":
		return invalid("the whiteout %.100q names no file", dirName+marker)
	case marker != opaqueMarker && strings.HasPrefix(name, whiteoutPrefix): // the bookkeeping of aufs
		return nil
	}
	dir, err := t.directory(dirName, t.overlay)
	switch {
	case err != nil || dir == nil:
		return err
	case t.overlay:
		return t.mark(dir, name, marker == opaqueMarker)
	case marker == opaqueMarker:
		return t.hideAll(dir)
	}
	return t.hide(dir, name)
}

func (t *tree) mark(dir *entry, name string, opaque bool) (err error) {
	switch present := dir.children[name]; {
	case opaque && dir == t.root:
		return invalid("the root directory cannot be opaque")
	case opaque:
		dir.opaque = true
	case present == nil:
		_, err = t.put(dir, name, whiteout)
	case present.isDir():
		present.opaque = true
	}
	return err
}

func (t *tree) hide(dir *entry, name string) error {
	if e := dir.children[name]; e != nil && e.layer == t.layer {
		return t.hideAll(e)
	}
	delete(dir.children, name)
	return nil
}

func (t *tree) hideAll(dir *entry) error {
	if err := t.steps.take(int64(len(dir.children))); err != nil {
		return err
	}
	for name := range dir.children {
		if err := t.hide(dir, name); err != nil {
			return err
		}
	}
	return nil
}
