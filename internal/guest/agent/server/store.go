package server

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/guest/agent/proc"
)

const (
	// transferChunk is the size of writes. Few large ones cost far less than one for each packet.
	transferChunk = 512 << 10
	maxLinks      = 40 // as in Linux
)

var transferBuffers = sync.Pool{New: func() any { return new([transferChunk]byte) }}

type attributes struct {
	owner    proc.User
	metadata map[string]string // nil keeps the old file's
	mode     *fs.FileMode      // nil keeps the old file's
	modified time.Time         // zero is now
}

// store creates or replaces the file at path, following links. A reader sees the old file or the
// whole new one, and a failure changes nothing.
func store(path string, content io.Reader, attrs attributes) error {
	path, err := followLinks(path)
	if err != nil {
		return err
	}
	mode := fs.FileMode(0o644)
	old, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return err
	case old.IsDir():
		return invalid("%q is a directory", path)
	case !old.Mode().IsRegular() || isVirtual(path):
		return stream(path, content)
	case isMountPoint(path):
		return overwrite(path, content, attrs)
	default:
		mode &= old.Mode() // a private file's new content is private from the start
	}

	staged, err := stage(path, mode)
	if err != nil {
		return err
	}
	defer staged.discard()
	size, err := copyChunks(staged.File, content)
	if err != nil {
		return err
	}
	if err := attrs.apply(staged.File, path); err != nil {
		return err
	}
	if err := makeDirs(parentOf(path), attrs.owner); err != nil {
		return err
	}
	return staged.publish(path, size)
}

// followLinks returns the name that a write to path would land on, which need not exist. It stops at
// a link under /proc, since one such as /proc/self/fd/3 leads to an open file and not to a name.
func followLinks(path string) (string, error) {
	for range maxLinks {
		target, err := os.Readlink(path)
		if err != nil || isVirtual(parentOf(path)) {
			return path, nil //nolint:nilerr // it is no link, and the caller's Lstat finds any other fault
		}
		if !filepath.IsAbs(target) {
			target = parentOf(path) + "/" + target
		}
		path = target
	}
	return "", &fs.PathError{Op: "open", Path: path, Err: syscall.ELOOP}
}

// parentOf is filepath.Dir without the cleaning, which gets ".." after a link wrong.
func parentOf(path string) string {
	dir, _ := filepath.Split(path)
	if len(dir) > 1 {
		return dir[:len(dir)-1]
	}
	return dir
}

func isMountPoint(path string) bool {
	var stat unix.Statx_t
	return unix.Statx(unix.AT_FDCWD, path, 0, 0, &stat) == nil && stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0
}

// apply gives file the attributes, and for the rest those of the file at old, if there is one.
func (a attributes) apply(file *os.File, old string) error {
	if err := file.Chown(a.owner.UID, a.owner.GID); err != nil {
		return err
	}
	var kept map[string][]byte
	if info, err := os.Lstat(old); err == nil && info.Mode().IsRegular() {
		a.mode, kept = cmp.Or(a.mode, new(info.Mode().Perm())), readXattrs(old)
	}
	if err := writeXattrs(file, kept, a.metadata); err != nil {
		return err
	}
	if a.mode != nil {
		if err := file.Chmod(*a.mode); err != nil {
			return err
		}
	}
	if a.modified.IsZero() {
		return nil
	}
	at := unix.NsecToTimespec(a.modified.UnixNano())
	return os.NewSyscallError("utimensat", unix.UtimesNano(descriptorPath(file), []unix.Timespec{at, at}))
}

// stream writes to what has no content to replace: a device, a pipe, or a setting of the kernel.
func stream(path string, content io.Reader) error {
	// Content that fits one chunk arrives whole before the file is touched.
	buffer := transferBuffers.Get().(*[transferChunk]byte)
	defer transferBuffers.Put(buffer)
	head, ended, err := fill(buffer[:], content)
	if err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_TRUNC|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return err
	}
	if _, err = file.Write(head); err == nil && !ended {
		_, err = copyChunks(file, content)
	}
	return cmp.Or(err, file.Close())
}

// overwriting keeps two uploads from mixing in one file.
var overwriting sync.Mutex

// overwrite is for a file that is a mount point, which Linux lets nothing replace. It writes in
// place, once all the content has arrived and its space is reserved.
func overwrite(path string, content io.Reader, attrs attributes) error {
	staged, err := stage(filepath.Join(os.TempDir(), filepath.Base(path)), 0o600) // path's directory may be read-only
	if err != nil {
		return err
	}
	defer staged.discard()
	size, err := copyChunks(staged.File, content)
	if err != nil {
		return err
	}
	overwriting.Lock()
	defer overwriting.Unlock()
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, size); errors.Is(err, unix.ENOSPC) {
		return &fs.PathError{Op: "write", Path: path, Err: err}
	}
	if _, err := copyChunks(file, io.NewSectionReader(staged, 0, size)); err != nil {
		return err
	}
	return cmp.Or(file.Truncate(size), attrs.apply(file, path))
}

func copyChunks(to io.Writer, from io.Reader) (size int64, _ error) {
	buffer := transferBuffers.Get().(*[transferChunk]byte)
	defer transferBuffers.Put(buffer)
	for {
		chunk, ended, err := fill(buffer[:], from)
		if err == nil {
			_, err = to.Write(chunk)
		}
		if size += int64(len(chunk)); ended || err != nil {
			return size, err
		}
	}
}

// fill reads until the buffer is full or the content has ended.
func fill(buffer []byte, content io.Reader) (chunk []byte, ended bool, err error) {
	size := 0
	for size < len(buffer) && err == nil {
		var n int
		n, err = content.Read(buffer[size:])
		size += n
	}
	if errors.Is(err, io.EOF) {
		return buffer[:size], true, nil
	}
	return buffer[:size], false, err
}
