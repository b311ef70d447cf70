//go:build linux

package process

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"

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

// A socket's address holds only 107 bytes, so Listen and Dial reach the
// path through a descriptor.

// Listen makes a listening socket at path, for a VMM to inherit.
func Listen(network, path string) (*os.File, error) {
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	defer func() { _ = dir.Close() }()

	name := fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), filepath.Base(path))
	listener, err := net.ListenUnix(network, &net.UnixAddr{Name: name})
	if err != nil {
		return nil, fmt.Errorf("listen on %s: %w", path, err)
	}
	listener.SetUnlinkOnClose(false)
	defer func() { _ = listener.Close() }()
	return listener.File()
}

// Dial connects to a VMM's socket. It follows no link in the path's last
// element, since a VMM may own that directory and could point it at any of the
// host's sockets.
func Dial(ctx context.Context, network, path string) (net.Conn, error) {
	fd, err := unix.Open(path, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	defer func() { _ = unix.Close(fd) }()

	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return nil, &fs.PathError{Op: "stat", Path: path, Err: err}
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFSOCK {
		return nil, &fs.PathError{Op: "connect", Path: path, Err: unix.ENOTSOCK}
	}
	var dialer net.Dialer
	conn, err := dialer.DialContext(ctx, network, fmt.Sprintf("/proc/self/fd/%d", fd))
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return nil, &fs.PathError{Op: "dial", Path: path, Err: op.Err}
	}
	return conn, err
}
