package image

import (
	"archive/tar"
	"strings"
)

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
