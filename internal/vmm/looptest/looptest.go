//go:build linux

// Package looptest gives tests small file systems of their own, which they may fill.
package looptest

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/needs"
)

// Mount puts a new file system, "ext4" or "xfs", on dir. Its image is a sparse file beside dir that has no name.
func Mount(dir, kind string, size int64) error {
	image, err := os.CreateTemp(filepath.Dir(dir), "loop-")
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(image.Name()) }()
	if err := errors.Join(image.Truncate(size), image.Close(), os.MkdirAll(dir, 0o700)); err != nil {
		return err
	}
	const script = `PATH=$PATH:/usr/sbin:/sbin; "mkfs.$1" -q "$2" && mount -t "$1" -o loop,discard "$2" "$3"`
	if output, err := exec.Command("sh", "-c", script, "sh", kind, image.Name(), dir).CombinedOutput(); err != nil {
		return fmt.Errorf("mount %s on %s: %w: %s", kind, dir, err, output)
	}
	return nil
}

// New returns the root of a file system that lasts as long as the test.
func New(t testing.TB, kind string, size int64) string {
	t.Helper()
	needs.Root(t, "to mount a file system")
	dir := filepath.Join(t.TempDir(), kind)
	if err := Mount(dir, kind, size); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unix.Unmount(dir, unix.MNT_DETACH) })
	return dir
}

// Fill takes all that is free on the file system of dir, root's share included, until free is called.
// It refuses one that is not on a loop device.
func Fill(dir string) (free func() error, _ error) {
	var stat unix.Stat_t
	const loopMajor = 7
	if err := unix.Stat(dir, &stat); err != nil || unix.Major(stat.Dev) != loopMajor {
		return nil, errors.Join(fmt.Errorf("%s is not on a file system of the tests' own", dir), err)
	}
	file, err := os.CreateTemp(dir, "filler-")
	if err != nil {
		return nil, err
	}
	free = func() error { return errors.Join(file.Truncate(0), file.Close(), os.Remove(file.Name())) }
	for offset, chunk := int64(0), int64(1<<30); chunk >= 4096; {
		switch err := unix.Fallocate(int(file.Fd()), 0, offset, chunk); {
		case err == nil:
			offset += chunk
		case errors.Is(err, unix.ENOSPC):
			chunk /= 2
		default:
			return nil, errors.Join(err, free())
		}
	}
	return free, nil
}
