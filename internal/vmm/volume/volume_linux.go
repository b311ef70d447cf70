// Package volume gives a directory reflinks, which keep a VM's frozen time short. Where the
// directory's own file system has none, it mounts a sparse XFS image there.
package volume

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/vmm/files"
)

const (
	// minSize is a little above the least that mkfs.xfs accepts.
	minSize = 512 << 20
	// patience bounds each wait for the kernel.
	patience = 5 * time.Second
)

func imageOf(dir string) string { return filepath.Clean(dir) + ".xfs" }

// Ensure makes dir if need be, and makes it able to reflink. After an error dir is as it was, and still usable.
func Ensure(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	if canReflink(dir) || loopOf(dir).serves(imageOf(dir)) {
		return nil
	}
	if err := mount(dir); err != nil {
		return fmt.Errorf("%s has no reflinks, so each snapshot copies a whole disk; put it on XFS or Btrfs, or let yurt mount an image there: %w", dir, err)
	}
	return nil
}

func canReflink(dir string) bool {
	var pair [2]int
	for i := range pair {
		fd, err := unix.Open(dir, unix.O_TMPFILE|unix.O_RDWR|unix.O_CLOEXEC, 0o600)
		if err != nil {
			return false
		}
		defer func() { _ = unix.Close(fd) }()
		pair[i] = fd
	}
	return unix.IoctlFileClone(pair[0], pair[1]) == nil
}

func mount(dir string) error {
	if entries, err := os.ReadDir(dir); err != nil {
		return err
	} else if len(entries) > 0 {
		return errors.New("the directory is in use: drain the node, and restart Nomad")
	}
	image := imageOf(dir)
	_, err := os.Stat(image)
	if err == nil { // from before a reboot
		if err := mountImage(image, dir); err != nil {
			return fmt.Errorf("%w; if no sandbox runs here, delete %s", err, image)
		}
		return nil
	}
	if err = format(image); err == nil {
		if err = mountImage(image, dir); err != nil {
			_ = os.Remove(image)
		}
	}
	return err
}

// format makes an image that can grow into the space that is free now.
func format(image string) error {
	mkfs, err := files.FindTool("mkfs.xfs", "xfsprogs")
	if err != nil {
		return err
	}
	var host unix.Statfs_t
	if err := unix.Statfs(filepath.Dir(image), &host); err != nil {
		return os.NewSyscallError("statfs", err)
	}
	const maxSize = 8 << 40 // ext4 has no file of 16 TiB
	size := min(int64(host.Bavail)*host.Bsize, maxSize) &^ (1<<20 - 1)
	if size < minSize {
		return fmt.Errorf("only %d MiB are free: make room for %d", size>>20, minSize>>20)
	}
	unfinished := image + ".new"
	defer func() { _ = os.Remove(unfinished) }()
	if err := errors.Join(os.WriteFile(unfinished, nil, 0o600), os.Truncate(unfinished, size)); err != nil {
		return err
	}
	output, err := exec.Command(mkfs, "-q", "-K", "-m", "reflink=1", "-s", fmt.Sprintf("size=%d", blockSize), "-l", "size=64m", unfinished).CombinedOutput()
	if err != nil {
		return fmt.Errorf("mkfs.xfs: %w: %s", err, bytes.TrimSpace(output))
	}
	return os.Rename(unfinished, image)
}

func mountImage(image, dir string) error {
	info, err := os.Stat(dir)
	if err != nil {
		return err
	}
	device, err := attach(image)
	if err != nil {
		return fmt.Errorf("attach a loop device (try `modprobe loop`): %w", err)
	}
	defer func() { _ = device.Close() }()
	// With discard, a block that is freed leaves the image before it can be given out again.
	if err := unix.Mount(device.Name(), dir, "xfs", unix.MS_NOATIME|unix.MS_NOSUID, "discard"); err != nil {
		return fmt.Errorf("mount XFS (try `modprobe xfs`): %w", err)
	}
	return os.Chmod(dir, info.Mode().Perm())
}

// Release undoes Ensure. What dir holds is lost if it is in an image. It may be called again.
func Release(dir string) error {
	image := imageOf(dir)
	if device := loopOf(dir); device.serves(image) {
		var err error
		// A process that has just ended may not have let go yet.
		await(func() bool { err = unix.Unmount(dir, 0); return !errors.Is(err, unix.EBUSY) })
		if err != nil {
			return &fs.PathError{Op: "unmount", Path: dir, Err: err}
		}
		// Another mount namespace may have a copy. The device then goes when that does.
		await(func() bool { return !device.serves(image) })
	}
	if err := os.Remove(image); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Discard returns once the image, if dir is in one, has lost the blocks that were
// freed before dir was last changed. Until then it keeps their content.
func Discard(dir string) error {
	device := loopOf(dir)
	if device == "" {
		return nil
	}
	file, err := os.Open(dir)
	if err != nil {
		return err
	}
	// XFS sends the discards as its log is written, and does not wait for them.
	if err := errors.Join(file.Sync(), file.Close()); err != nil {
		return err
	}
	// A device that is never idle has long since served them when the wait ends.
	await(device.idle)
	return nil
}

func await(done func() bool) {
	for deadline := time.Now().Add(patience); !done() && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
}

var unescape = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)

// UnmountBelow detaches every mount under dir, newest first, and counts them.
func UnmountBelow(dir string) (count int, _ error) {
	dir, err := filepath.EvalSymlinks(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	table, err := os.ReadFile("/proc/self/mounts")
	for _, line := range slices.Backward(strings.Split(string(table), "\n")) {
		fields := strings.Split(line, " ")
		if len(fields) < 2 {
			continue
		}
		point := unescape.Replace(fields[1])
		if !strings.HasPrefix(point, dir+"/") {
			continue
		}
		if failure := unix.Unmount(point, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW); failure != nil {
			err = errors.Join(err, &fs.PathError{Op: "unmount", Path: point, Err: failure})
		} else {
			count++
		}
	}
	return count, err
}

const blockSize = 4096

// attach returns a loop device for image. It goes away once it is neither open nor mounted.
func attach(image string) (*os.File, error) {
	backing, err := os.OpenFile(image, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer func() { _ = backing.Close() }()
	control, err := os.OpenFile("/dev/loop-control", os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer func() { _ = control.Close() }()

	// Direct I/O, or the host would cache each block twice, and charge a VM for both.
	config := unix.LoopConfig{Fd: uint32(backing.Fd()), Size: blockSize}
	config.Info.Flags = unix.LO_FLAGS_AUTOCLEAR | unix.LO_FLAGS_DIRECT_IO
	for tries := 1; ; tries++ {
		number, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
		if err != nil {
			return nil, err
		}
		device, err := os.OpenFile(fmt.Sprintf("/dev/loop%d", number), os.O_RDWR, 0)
		if err == nil {
			if err = unix.IoctlLoopConfigure(int(device.Fd()), &config); err == nil {
				return device, nil
			}
			_ = device.Close()
		}
		// Another process may have taken the device first.
		if !errors.Is(err, unix.EBUSY) && !errors.Is(err, unix.ENXIO) || tries == 100 {
			return nil, err
		}
	}
}

// loop is a loop device's directory in sysfs, or "".
type loop string

// loopOf returns the device that path is on.
func loopOf(path string) loop {
	var stat unix.Stat_t
	if unix.Stat(path, &stat) != nil {
		return ""
	}
	device := loop(fmt.Sprintf("/sys/dev/block/%d:%d/", unix.Major(stat.Dev), unix.Minor(stat.Dev)))
	if device.read("loop/backing_file") == "" {
		return ""
	}
	return device
}

func (l loop) read(attribute string) string {
	if l == "" {
		return ""
	}
	text, _ := os.ReadFile(string(l) + attribute)
	return strings.TrimSuffix(string(text), "\n")
}

func (l loop) serves(image string) bool {
	backing, err := os.Stat(l.read("loop/backing_file"))
	if err != nil {
		return false
	}
	wanted, err := os.Stat(image)
	return err == nil && os.SameFile(backing, wanted)
}

// idle tells whether no write or discard is under way.
func (l loop) idle() bool {
	counts := strings.Fields(l.read("inflight"))
	return len(counts) < 2 || counts[1] == "0"
}
