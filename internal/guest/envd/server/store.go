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

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/guest/envd/proc"
)

const (
	// transferChunk is both the size of writes, and the most that counts as a small file.
	transferChunk = 512 << 10
	// stagingPrefix starts the name of a large upload that has yet to replace its file.
	stagingPrefix = ".yurt-upload-"
)

var transferBuffers = sync.Pool{New: func() any { return new([transferChunk]byte) }}

// store creates or replaces the file at path, following links. If content fails or the disk fills,
// what was at path is left as it was.
func store(path string, content io.Reader, user proc.User) error {
	buffer := transferBuffers.Get().(*[transferChunk]byte)
	defer transferBuffers.Put(buffer)
	head, whole, err := fill(buffer[:], content)
	if err != nil {
		return err
	}
	// Few large writes cost far less than one for each packet.
	write := func(file *os.File) error {
		for chunk, last := head, whole; ; {
			if _, err := file.Write(chunk); err != nil || last {
				return err
			}
			var err error
			if chunk, last, err = fill(buffer[:], content); err != nil {
				return err
			}
		}
	}

	old, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return create(path, user, write)
	case err != nil:
		return err
	case old.IsDir():
		return invalid("%q is a directory", path)
	case !old.Mode().IsRegular() || isVirtual(path):
		return withFile(path, syscall.O_NONBLOCK|syscall.O_NOCTTY, write)
	case whole:
		err := overwrite(path, head, user)
		if !errors.Is(err, syscall.ETXTBSY) { // a running program can only be replaced
			return err
		}
	}
	return replace(path, old.Mode().Perm(), user, write)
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

func withFile(path string, flags int, use func(*os.File) error) error {
	file, err := os.OpenFile(path, os.O_WRONLY|flags, 0o644)
	if err != nil {
		return err
	}
	return cmp.Or(use(file), file.Close())
}

func create(path string, user proc.User, write func(*os.File) error) error {
	if err := makeDirs(filepath.Dir(path), user); err != nil {
		return err
	}
	return withFile(path, os.O_CREATE|os.O_TRUNC, func(file *os.File) error {
		err := cmp.Or(file.Chown(user.UID, user.GID), write(file))
		if err != nil {
			if made, resolveErr := filepath.EvalSymlinks(path); resolveErr == nil {
				_ = os.Remove(made) // half a file would pass for a whole one, and keep the disk full
			}
		}
		return err
	})
}

// overwrite keeps the inode, as a shell's ">" does, so hard links and "tail -f" follow the change.
// Reserving the space first means that the write cannot stop half way.
func overwrite(path string, content []byte, user proc.User) error {
	return withFile(path, 0, func(file *os.File) error {
		size := int64(len(content))
		if err := unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, size); errors.Is(err, unix.ENOSPC) {
			return &fs.PathError{Op: "write", Path: path, Err: err}
		}
		if _, err := file.Write(content); err != nil {
			return err
		}
		return cmp.Or(file.Truncate(size), file.Chown(user.UID, user.GID))
	})
}

// replace writes beside the old file, and takes its name only when complete.
func replace(path string, mode fs.FileMode, user proc.User, write func(*os.File) error) error {
	path, err := filepath.EvalSymlinks(path)
	if err != nil {
		return err
	}
	staged, err := os.CreateTemp(filepath.Dir(path), stagingPrefix)
	if err != nil {
		return err
	}
	defer staged.Close()
	err = cmp.Or(write(staged), staged.Chown(user.UID, user.GID), staged.Chmod(mode))
	if err == nil {
		err = os.Rename(staged.Name(), path)
	}
	if err != nil {
		_ = os.Remove(staged.Name())
		return err
	}
	// Watchers wait for a write under the real name, and truncating to the same size is one.
	size, err := staged.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	return staged.Truncate(size)
}
