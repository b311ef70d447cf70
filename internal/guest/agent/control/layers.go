package control

import (
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

func pathOf(fd uintptr) string { return fmt.Sprint("/proc/self/fd/", fd) }

// overlay is an overlay file system, to be compared with its lowest layer.
type overlay struct {
	merged, lower string
	// changes are the other layers. They only tell where to look.
	changes layers
	// stores are those of System.
	stores map[string]string
}

// viewRoot calls use with the guest's root file system.
func (s *service) viewRoot(use func(overlay) error) error {
	// A copy of the mount has nothing mounted on it, so /proc and the like stay out.
	root, err := unix.OpenTree(unix.AT_FDCWD, "/", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return os.NewSyscallError("open_tree", err)
	}
	defer unix.Close(root)
	view := overlay{merged: pathOf(uintptr(root)), lower: pathOf(s.system.Template.Fd()), stores: s.system.Stores}
	for _, layer := range s.system.Changes {
		view.changes = append(view.changes, pathOf(layer.Fd()))
	}
	return use(view)
}

// layers are the roots of directory trees.
type layers []string

// names lists, in order, what any of the layers has in a directory that all of them have.
func (l layers) names(dir string) ([]string, error) {
	var names []string
	for _, root := range l {
		opened, err := os.Open(root + dir + "/")
		if err != nil {
			return nil, err
		}
		more, err := opened.Readdirnames(0)
		_ = opened.Close()
		if err != nil {
			return nil, err
		}
		names = append(names, more...)
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

// laidOver returns the layers that add to a directory of the lowest layer. It
// returns none if one hides that: the directory was made anew, or moved here.
func (l layers) laidOver(dir string) (adding layers) {
	for _, root := range l {
		info, err := os.Lstat(root + dir)
		if err != nil {
			continue
		}
		_, opaque := unix.Lgetxattr(root+dir, "trusted.overlay.opaque", nil)
		_, redirect := unix.Lgetxattr(root+dir, "trusted.overlay.redirect", nil)
		if !info.IsDir() || opaque == nil || redirect == nil {
			return nil
		}
		adding = append(adding, root)
	}
	return adding
}

// A place is a path that may differ from the lowest layer's.
type place struct {
	path string
	// inMerged and inLower say on which sides its parent is a directory, and not a link to one.
	inMerged, inLower bool
	changes           layers
}

// top is the root directory, from which a walk starts.
func (o overlay) top() place { return place{inMerged: true, inLower: true, changes: o.changes} }

// within calls visit for what may differ in a place, given on which sides that is a directory.
func (o overlay) within(dir place, inMerged, inLower bool, visit func(place) error) error {
	var changes, listed layers
	if inMerged && inLower {
		if changes = dir.changes; dir.path != "" {
			changes = changes.laidOver(dir.path)
		}
	}
	if listed = changes; len(changes) == 0 {
		if inMerged {
			listed = append(listed, o.merged)
		}
		if inLower {
			listed = append(listed, o.lower)
		}
	}
	names, err := listed.names(dir.path)
	for i := 0; err == nil && i < len(names); i++ {
		err = visit(place{dir.path + "/" + names[i], inMerged, inLower, changes})
	}
	return err
}
