package server

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	// stagingPrefix starts the name of what has yet to be renamed into place. Lists, archives and watches leave those out.
	stagingPrefix = ".yurt-upload-"
	// rewritePrefix marks a rename that a watch reports as a write to the old file, and not as a creation.
	rewritePrefix = stagingPrefix + "rewrite-"
)

func isStaging(name string) bool { return strings.HasPrefix(name, stagingPrefix) }

// beside returns a new name in the directory of path.
func beside(path, prefix string) string { return parentOf(path) + "/" + prefix + rand.Text() }

// stagedFile takes content that readers must not see yet. Where the file system allows, it has no
// name, so that no program finds it, and neither a snapshot nor a crash leaves it behind.
type stagedFile struct {
	*os.File
	name string // empty while it has none
}

// stage opens a file that can later become path. The parents of path need not exist yet.
func stage(path string, mode fs.FileMode) (*stagedFile, error) {
	const flags = unix.O_RDWR | unix.O_CLOEXEC
	for near := path; ; near = parentOf(near) {
		var name string
		fd, err := unix.Open(parentOf(near), flags|unix.O_TMPFILE, uint32(mode))
		if errors.Is(err, unix.EOPNOTSUPP) {
			name = beside(near, stagingPrefix)
			fd, err = unix.Open(name, flags|unix.O_CREAT|unix.O_EXCL, uint32(mode))
		}
		switch {
		case err == nil:
			return &stagedFile{os.NewFile(uintptr(fd), path), name}, nil
		case !errors.Is(err, unix.ENOENT) || parentOf(near) == "/":
			return nil, &fs.PathError{Op: "create", Path: path, Err: err}
		}
	}
}

func descriptorPath(file *os.File) string { return "/proc/self/fd/" + strconv.Itoa(int(file.Fd())) }

func (s *stagedFile) link(name string) error {
	err := unix.Linkat(int(s.Fd()), "", unix.AT_FDCWD, name, unix.AT_EMPTY_PATH)
	if errors.Is(err, unix.ENOENT) { // before Linux 6.10, only root may do that
		err = unix.Linkat(unix.AT_FDCWD, descriptorPath(s.File), unix.AT_FDCWD, name, unix.AT_SYMLINK_FOLLOW)
	}
	if err != nil {
		return &fs.PathError{Op: "create", Path: s.Name(), Err: err}
	}
	return nil
}

// publish makes the file the one at path, in one step.
func (s *stagedFile) publish(path string, size int64) error {
	if s.name == "" && s.link(path) == nil {
		_ = s.Close() // a program cannot be run while it is open for writing
		announce(path, true, size > 0)
		return nil
	}
	// To watches, a small file is rewritten and a large one is made anew.
	prefix := stagingPrefix
	_, err := os.Lstat(path)
	existed := err == nil
	if existed && size < transferChunk {
		prefix = rewritePrefix
	}
	name := beside(path, prefix)
	if s.name == "" {
		err = s.link(name)
	} else {
		err = os.Rename(s.name, name)
	}
	if err != nil {
		return err
	}
	s.name = name
	if err := s.Close(); err != nil { // a network file system reports failed writes here
		return err
	}
	if err := os.Rename(name, path); err != nil {
		return err
	}
	s.name = ""
	announce(path, !existed || size < transferChunk, existed || size > 0)
	return nil
}

// discard removes a file that was not published.
func (s *stagedFile) discard() {
	_ = s.Close() // publish may have closed it
	if s.name != "" {
		_ = os.Remove(s.name)
	}
}

// announce raises the inotify events of a plain write under the file's own name, for watches and for
// the guest's own programs. It changes nothing, and the file is in place whether or not it succeeds.
func announce(path string, chmod, write bool) {
	var stat unix.Stat_t
	if unix.Lstat(path, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return
	}
	// Setting both times raises IN_ATTRIB, and setting the second alone IN_MODIFY.
	if chmod {
		_ = unix.UtimesNano(path, []unix.Timespec{stat.Atim, stat.Mtim})
	}
	if write {
		_ = unix.UtimesNano(path, []unix.Timespec{{Nsec: unix.UTIME_OMIT}, stat.Mtim})
	}
	if fd, err := unix.Open(path, unix.O_WRONLY|unix.O_NONBLOCK|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0); err == nil {
		_ = unix.Close(fd) // IN_CLOSE_WRITE
	}
}

// replace has create make a link or a tree under another name, and then gives it path in one step.
func replace(path string, create func(name string) error) error {
	name := beside(path, stagingPrefix)
	defer os.RemoveAll(name) // it also stays after a rename between two links to one file
	if err := create(name); err != nil {
		return err
	}
	return os.Rename(name, path)
}

// isUnnamed reports whether path is what inotify calls a file that has no name: "#" and its inode.
func isUnnamed(path string) bool {
	inode, found := strings.CutPrefix(path[strings.LastIndexByte(path, '/')+1:], "#")
	if _, err := strconv.ParseUint(inode, 10, 64); !found || err != nil {
		return false
	}
	_, err := os.Lstat(path)
	return errors.Is(err, syscall.ENOENT)
}
