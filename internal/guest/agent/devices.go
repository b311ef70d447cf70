package agent

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// devices are the nodes that udev would set up, with its modes. Opening one loads its module.
var devices = []struct {
	path  string
	minor uint32
	mode  fs.FileMode
}{
	{"/dev/fuse", 229, 0o666},
	{"/dev/net/tun", 200, 0o666},
	{"/dev/loop-control", 237, 0o600},
	{"/dev/mapper/control", 236, 0o600},
}

// miscMajor is the major number that they all share.
const miscMajor = 10

func addDevices() error {
	for _, d := range devices {
		if err := os.MkdirAll(filepath.Dir(d.path), 0o755); err != nil {
			return err
		}
		// The kernel has made the nodes of its built-in drivers.
		if err := unix.Mknod(d.path, unix.S_IFCHR, int(unix.Mkdev(miscMajor, d.minor))); err != nil && !errors.Is(err, fs.ErrExist) {
			return &fs.PathError{Op: "mknod", Path: d.path, Err: err}
		}
		if err := os.Chmod(d.path, d.mode); err != nil {
			return err
		}
	}
	// FUSE would shut everybody but its user out of a mount, and so the agent's file calls too.
	if err := apply("/sys/module/fuse/parameters", setting{"allow_sys_admin_access", "Y"}); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil // a kernel that has FUSE only as a module boots all the same
}
