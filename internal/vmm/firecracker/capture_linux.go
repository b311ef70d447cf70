package firecracker

import (
	"context"
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/vmm"
	"github.com/yurt-sandbox/yurt/internal/vmm/capture"
	"github.com/yurt-sandbox/yurt/internal/vmm/files"
	"github.com/yurt-sandbox/yurt/internal/vmm/process"
)

// Capture has Firecracker write the pages that are dirty, which it then takes for clean. They go over
// those of the captures since the last commit, so that one file has all that the baseline lacks.
func (m *machine) Capture(ctx context.Context, since string) (taken vmm.Capture, err error) {
	err = m.whileFrozen(ctx, func() (err error) {
		taken, err = m.tracker.Take(ctx, since, func(r capture.Request) (capture.Dump, error) { return m.dump(ctx, r) })
		return err
	})
	return taken, err
}

func (m *machine) dump(ctx context.Context, request capture.Request) (dump capture.Dump, err error) {
	var stat unix.Stat_t
	if err := unix.Fstat(int(request.Pages.Fd()), &stat); err != nil {
		return dump, os.NewSyscallError("fstat", err)
	}
	// Only holes tell the clean pages from the dirty, and blocks larger than a page would blur that.
	kind := snapshotDiff
	if request.Whole || stat.Blksize > files.PageSize {
		kind = snapshotFull
	}

	// The jail's limit on the size of a file bounds what Firecracker can write to these two.
	pages := inJail(m.spec, jailMemoryOut)
	if err := os.Remove(pages); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return dump, err
	}
	defer func() { _ = os.Remove(pages) }()
	if err := errors.Join(request.Pages.Chown(m.spec.UID, m.spec.UID), os.Link(request.Pages.Name(), pages)); err != nil {
		return dump, err
	}
	devices, err := process.CreateOutput(inJail(m.spec, jailDevicesOut), m.spec.UID)
	if err != nil {
		return dump, err
	}
	defer discard(devices)

	err = m.tracker.Risk(func() error {
		return m.api.send(ctx, createSnapshot{Type: kind, Devices: jailDevicesOut, Memory: jailMemoryOut})
	})
	if err != nil {
		return dump, err
	}
	dump.Spans = func() ([]files.Span, error) { return files.DataSpans(request.Pages, m.spec.MemoryBytes()) }
	dump.Devices, err = files.ReadDevices(devices)
	return dump, err
}
