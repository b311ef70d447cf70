package firecracker

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/vmm"
	"github.com/yurt-sandbox/yurt/internal/vmm/files"
	"github.com/yurt-sandbox/yurt/internal/vmm/process"
)

// Firecracker syncs the files of a snapshot before the guest can go on. So each jail has a tmpfs, its scratch, where that
// costs nothing and the guest's memory reaches no device. Like the jail's other mounts, it ends with the VM.

// scratchSpareMiB is the room beside the guest's memory, for the state of the devices.
const scratchSpareMiB = 16

// mountScratch makes the two files beforehand, so that the directory can stay root's.
func mountScratch(root string, spec vmm.Spec) error {
	dir := root + jailScratch
	options := fmt.Sprintf("size=%dm,mode=0755", spec.MemoryMiB+scratchSpareMiB)
	if err := unix.Mount("scratch", dir, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, options); err != nil {
		return &os.PathError{Op: "mount tmpfs", Path: dir, Err: err}
	}
	for _, path := range []string{dir + jailMemoryOut, dir + jailDevicesOut} {
		if err := errors.Join(os.WriteFile(path, nil, 0o600), os.Chown(path, spec.UID, spec.UID)); err != nil {
			return err
		}
	}
	return nil
}

// scratchPromised is the most that this process's open captures can hold in scratches, in bytes.
var scratchPromised atomic.Int64

// openScratch returns nil if the capture has to go to onDisk: the node is short of memory, onDisk has pages
// that were never committed, or the VM is from a release whose jails had no scratch.
//
// Pages that are not committed move to onDisk as the capture closes, since the store may be away for hours. If this
// process dies first they stay in the scratch, and the next capture goes over them there. So all such pages are in one file.
func openScratch(p *process.Process, spec vmm.Spec, onDisk *os.File) (*output, error) {
	dir := fmt.Sprintf("/proc/%d/root%s", p.PID(), jailScratch)
	pages, err := os.OpenFile(dir+jailMemoryOut, os.O_RDWR|unix.O_NOFOLLOW, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	devices, err := os.OpenFile(dir+jailDevicesOut, os.O_RDWR|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil, errors.Join(err, pages.Close())
	}
	size := spec.MemoryBytes()
	promised := scratchPromised.Add(size)
	release := func() error {
		scratchPromised.Add(-size)
		return errors.Join(pages.Close(), devices.Close())
	}
	// Nomad has not reserved this memory, so captures take at most half of what is free.
	if !hasData(pages) && (hasData(onDisk) || promised > availableMemory()/2) {
		return nil, release()
	}
	// The kernel charges the pages to Firecracker, which writes them.
	limit := func(extraMiB int) error {
		if spec.Limits.MemoryMiB == 0 {
			return nil
		}
		return p.SetMemoryLimit(spec.Limits.MemoryMiB + extraMiB)
	}
	if err := errors.Join(pages.Truncate(size), limit(spec.MemoryMiB+scratchSpareMiB)); err != nil {
		return nil, errors.Join(err, release())
	}
	return &output{dir: jailScratch, pages: pages, devices: devices, close: func(committed bool) (err error) {
		if !committed {
			err = files.Runs(context.Background(), pages, func(offset int64, data []byte) error {
				_, err := onDisk.WriteAt(data, offset)
				return err
			})
		}
		if err == nil {
			err = pages.Truncate(0)
		}
		if err == nil {
			_ = limit(0) // it fails for a VM that has been cleaned up
		}
		return errors.Join(err, release())
	}}, nil
}

// hasData reports false only for a file that is known to be all holes.
func hasData(file *os.File) bool {
	_, err := file.Seek(0, unix.SEEK_DATA)
	return !errors.Is(err, unix.ENXIO)
}

// availableMemory is the host's MemAvailable in bytes, or 0 if that is unknown.
func availableMemory() int64 {
	text, _ := os.ReadFile("/proc/meminfo")
	_, rest, _ := strings.Cut(string(text), "MemAvailable:")
	number, _, _ := strings.Cut(strings.TrimSpace(rest), " ")
	kib, _ := strconv.ParseInt(number, 10, 64)
	return kib << 10
}
