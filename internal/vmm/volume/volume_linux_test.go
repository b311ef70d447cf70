package volume_test

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/needs"
	"github.com/yurt-sandbox/yurt/internal/vmm"
	"github.com/yurt-sandbox/yurt/internal/vmm/files"
	"github.com/yurt-sandbox/yurt/internal/vmm/process"
	"github.com/yurt-sandbox/yurt/internal/vmm/volume"
)

// newVolume returns a directory that is an image's mount point.
func newVolume(t *testing.T) (dir, image string) {
	needs.Root(t, "to mount an image")
	dir = filepath.Join(t.TempDir(), "a b")
	check(t, volume.Ensure(dir))
	t.Cleanup(func() { check(t, volume.Release(dir)) })
	if _, err := os.Stat(dir + ".xfs"); err != nil {
		t.Skip("the temporary directory has reflinks, and needs no image")
	}
	return dir, dir + ".xfs"
}

func TestEnsureAndRelease(t *testing.T) {
	dir, image := newVolume(t)
	kept := filepath.Join(dir, "kept")
	check(t, os.WriteFile(kept, []byte("text"), 0o600))
	check(t, volume.Ensure(dir))
	check(t, unix.Unmount(dir, 0)) // as a reboot does
	check(t, volume.Ensure(dir))

	src, err := os.Open(kept)
	check(t, err)
	check(t, errors.Join(files.Create(kept+"2", func(dst *os.File) error { return unix.IoctlFileClone(int(dst.Fd()), int(src.Fd())) }), src.Close()))
	if info, err := os.Stat(dir); err != nil || info.Mode().Perm() != 0o700 {
		t.Errorf("the directory is open to others: %v, error %v", info.Mode(), err)
	}

	check(t, volume.Release(dir))
	for _, path := range []string{kept, image} {
		if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("%s is left: %v", path, err)
		}
	}
	devices, _ := filepath.Glob("/sys/block/loop*/loop/backing_file")
	for _, device := range devices {
		if backing, _ := os.ReadFile(device); strings.HasPrefix(string(backing), image) {
			t.Errorf("%s is left", device)
		}
	}
}

func TestEnsureHidesNoFile(t *testing.T) {
	dir, _ := newVolume(t)
	check(t, volume.Release(dir))
	check(t, os.WriteFile(filepath.Join(dir, "running"), nil, 0o600))
	if err := volume.Ensure(dir); err == nil || !strings.Contains(err.Error(), "drain the node") {
		t.Errorf("got %v", err)
	}
	_, err := os.Stat(filepath.Join(dir, "running"))
	check(t, err)
}

func TestCleanupLeavesNothingInTheImage(t *testing.T) {
	dir, image := newVolume(t)
	for range 5 {
		spec, marker := vmm.Spec{ID: "test-" + rand.Text(), Dir: filepath.Join(dir, "sandbox")}, []byte(rand.Text())
		check(t, os.MkdirAll(process.Dir(spec), 0o700))
		// Blocks of the disk, of its reflink, and ones that both have let go. The disk stays open.
		disk, err := os.Create(process.Disk(spec))
		check(t, err)
		defer disk.Close()
		for round := range 3 {
			for offset := int64(0); offset < 8<<20; offset += 64 << 10 {
				_, err := disk.WriteAt(marker, offset)
				check(t, err)
			}
			check(t, disk.Truncate(8<<20))
			clone := filepath.Join(process.Dir(spec), "clone")
			if round > 0 {
				check(t, files.Erase(clone))
			}
			check(t, files.Clone(t.Context(), clone, disk.Name(), 8<<20))
		}
		if !holds(t, image, marker) {
			t.Fatal("the marker never reached the image")
		}
		check(t, process.Cleanup(spec))
		if holds(t, image, marker) {
			t.Fatal("the image still has the marker")
		}
	}
}

func holds(t *testing.T, path string, marker []byte) (found bool) {
	file, err := os.Open(path)
	check(t, err)
	defer file.Close()
	check(t, files.Runs(t.Context(), file, func(_ int64, data []byte) error {
		found = found || bytes.Contains(data, marker)
		return nil
	}))
	return found
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
