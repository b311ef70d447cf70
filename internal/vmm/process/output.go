//go:build linux

package process

import (
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// CreateOutput makes an empty file for the VMM's user to fill. The caller reads
// it through the returned handle and never by name, so it does not matter what
// the VMM then does to the directory.
func CreateOutput(path string, uid int) (*os.File, error) {
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	if err := file.Chown(uid, uid); err != nil {
		return nil, errors.Join(err, file.Close(), os.Remove(path))
	}
	return file, nil
}

// MemoryFile returns data as a file that no disk ever holds, for a process to inherit.
func MemoryFile(name string, data []byte) (*os.File, error) {
	fd, err := unix.MemfdCreate(name, unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	file := os.NewFile(uintptr(fd), name)
	if _, err := file.WriteAt(data, 0); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}
