package firecracker

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/vmm"
	"github.com/yurt-sandbox/yurt/internal/vmm/capture"
	"github.com/yurt-sandbox/yurt/internal/vmm/files"
	"github.com/yurt-sandbox/yurt/internal/vmm/process"
)

// PrepareCapture also looks for freed memory. The guest may use such a page again before it is frozen,
// but the page is then dirty, and what the dump has of it goes over the zeros.
func (m *machine) PrepareCapture(ctx context.Context) error {
	if err := m.tracker.Flush(); err != nil {
		return err
	}
	return m.inTurn(ctx, func() (err error) {
		m.freed, err = m.freedPages()
		return err
	})
}

// Capture has Firecracker write the pages that are dirty, which it then takes for clean. They go over
// those of the captures since the last commit, so that one file has all that the baseline lacks.
func (m *machine) Capture(ctx context.Context, since string) (taken vmm.Capture, err error) {
	err = m.whileFrozen(ctx, func() (err error) {
		taken, err = m.tracker.Take(ctx, since, func(r capture.Request) (capture.Dump, error) { return m.dump(ctx, r) })
		return err
	})
	return taken, err
}

const dumpTimeout = 20 * time.Minute

func (m *machine) dump(ctx context.Context, request capture.Request) (dump capture.Dump, err error) {
	dump.Freed, m.freed = m.freed, nil
	out, err := openScratch(m.Process, m.spec, request.Pages)
	if out == nil && err == nil {
		out, err = openOnDisk(m.spec, request.Pages)
	}
	if err != nil {
		return dump, err
	}
	defer func() { _ = os.Remove(inJail(m.spec, jailMemoryOut)) }()
	dump.Pages, dump.Close = out.pages, out.close
	dump.Spans = func() ([]files.Span, error) { return files.DataSpans(out.pages, m.spec.MemoryBytes()) }

	var stat unix.Stat_t
	if err := unix.Fstat(int(out.pages.Fd()), &stat); err != nil {
		return dump, os.NewSyscallError("fstat", err)
	}
	// Only holes tell the clean pages from the dirty, and blocks larger than a page would blur that.
	kind := snapshotDiff
	if request.Whole || stat.Blksize > files.PageSize {
		kind = snapshotFull
	}
	// Firecracker cannot be interrupted, and its output must stay as it is until it has finished.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), dumpTimeout)
	defer cancel()
	err = m.tracker.Risk(func() error {
		return m.api.send(ctx, createSnapshot{Type: kind, Devices: out.dir + jailDevicesOut, Memory: out.dir + jailMemoryOut})
	})
	if err != nil {
		return dump, err
	}
	dump.Devices, err = files.ReadDevices(out.devices)
	return dump, err
}

// output is the two files that Firecracker writes a capture to.
type output struct {
	// dir is their place in the jail, where "" is its root.
	dir            string
	pages, devices *os.File
	close          func(committed bool) error
}

// openOnDisk lends Firecracker the tracker's own file of pages. The jail's limit on the size of a file bounds what it can write.
func openOnDisk(spec vmm.Spec, pages *os.File) (*output, error) {
	link := inJail(spec, jailMemoryOut)
	if err := os.Remove(link); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if err := errors.Join(pages.Chown(spec.UID, spec.UID), os.Link(pages.Name(), link)); err != nil {
		return nil, err
	}
	devices, err := process.CreateOutput(inJail(spec, jailDevicesOut), spec.UID)
	if err != nil {
		return nil, errors.Join(err, os.Remove(link))
	}
	return &output{pages: pages, devices: devices, close: func(bool) error { discard(devices); return nil }}, nil
}
