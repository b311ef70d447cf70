package control

import (
	"bufio"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/guest"
)

// inventory leaves the processes frozen. A reply that fails half way lacks its last, empty entry.
func (s *service) inventory(w http.ResponseWriter, _ *http.Request, _ struct{}) error {
	s.preparing.Lock()
	defer s.preparing.Unlock()
	if err := s.freeze(); err != nil {
		return err
	}
	// A copy of the mount has nothing mounted on it, so /proc and the like stay out.
	root, err := unix.OpenTree(unix.AT_FDCWD, "/", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return os.NewSyscallError("open_tree", err)
	}
	defer unix.Close(root)
	reply := bufio.NewWriterSize(w, 64<<10)
	encoder := json.NewEncoder(reply)
	walk := overlay{
		merged: pathOf(uintptr(root)), lower: pathOf(s.system.Template.Fd()), upper: pathOf(s.system.Changes.Fd()),
		emit: func(entry guest.FileEntry) error { return encoder.Encode(entry) },
	}
	if err := walk.changed(""); err != nil {
		return err
	}
	return cmp.Or(encoder.Encode(guest.FileEntry{}), reply.Flush())
}

func pathOf(fd uintptr) string { return fmt.Sprint("/proc/self/fd/", fd) }

// overlay compares an overlay file system with its lower layer. The upper layer only tells it where to look.
type overlay struct {
	merged, lower, upper string
	emit                 func(guest.FileEntry) error
}

// changed visits what the upper layer has in a directory that is laid over the lower layer's.
func (o overlay) changed(dir string) error {
	names, err := namesIn(o.upper + dir)
	for i := 0; err == nil && i < len(names); i++ {
		err = o.visit(dir+"/"+names[i], true, true, true)
	}
	return err
}

// visit compares a path. It looks only on the sides where the parent is a directory, and not a link to one.
func (o overlay) visit(path string, inMerged, inLower, laidOver bool) error {
	now, nowErr := describe(o.merged+path, inMerged)
	was, wasErr := describe(o.lower+path, inLower)
	if err := cmp.Or(nowErr, wasErr); err != nil {
		return err
	}
	if now != was {
		if err := o.emit(guest.FileEntry{Path: []byte(path), Now: now, Template: was}); err != nil {
			return err
		}
	}
	inMerged, inLower = now.Type == "directory", was.Type == "directory"
	if laidOver && inMerged && inLower && !hidesLower(o.upper+path) {
		return o.changed(path)
	}
	var names []string
	for side, isDir := range map[string]bool{o.merged: inMerged, o.lower: inLower} {
		if isDir {
			more, err := namesIn(side + path)
			if err != nil {
				return err
			}
			names = append(names, more...)
		}
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		if err := o.visit(path+"/"+name, inMerged, inLower, false); err != nil {
			return err
		}
	}
	return nil
}

// hidesLower tells a directory that was made anew, or moved here, from one that only has changes.
func hidesLower(dir string) bool {
	_, opaque := unix.Lgetxattr(dir, "trusted.overlay.opaque", nil)
	_, redirect := unix.Lgetxattr(dir, "trusted.overlay.redirect", nil)
	return opaque == nil || redirect == nil
}

func namesIn(path string) ([]string, error) {
	dir, err := os.Open(path + "/")
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	return dir.Readdirnames(0)
}

func describe(path string, mayExist bool) (guest.FileState, error) {
	if !mayExist {
		return guest.FileState{}, nil
	}
	info, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return guest.FileState{}, nil
	} else if err != nil {
		return guest.FileState{}, err
	}
	stat := info.Sys().(*syscall.Stat_t)
	state, sum := guest.FileState{Type: "other", Mode: stat.Mode & 0o7777, UID: stat.Uid, GID: stat.Gid}, sha256.New()
	switch info.Mode().Type() {
	case fs.ModeDir:
		state.Type = "directory"
		return state, nil
	case fs.ModeSymlink:
		var target string
		target, err = os.Readlink(path)
		state.Type = "symlink"
		_, _ = io.WriteString(sum, target)
	case 0:
		state.Type, state.Size, err = "file", info.Size(), copyFile(sum, path)
	default:
		return state, nil
	}
	state.Digest = hex.EncodeToString(sum.Sum(nil)[:16])
	return state, err
}

func copyFile(to io.Writer, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = io.Copy(to, file)
	return err
}
