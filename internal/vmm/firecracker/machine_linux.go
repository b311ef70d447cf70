package firecracker

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"regexp"

	"golang.org/x/sync/semaphore"
	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/vmm"
	"github.com/yurt-sandbox/yurt/internal/vmm/capture"
	"github.com/yurt-sandbox/yurt/internal/vmm/files"
	"github.com/yurt-sandbox/yurt/internal/vmm/firecracker/pager"
	"github.com/yurt-sandbox/yurt/internal/vmm/process"
)

type machine struct {
	*process.Process
	spec    vmm.Spec
	api     client
	tracker *capture.Tracker
	// turn keeps a thaw out of a snapshot, whose disk is copied after its memory.
	turn *semaphore.Weighted
}

func newMachine(p *process.Process, spec vmm.Spec) *machine {
	return &machine{Process: p, spec: spec, api: newClient(spec), tracker: capture.NewTracker(spec), turn: semaphore.NewWeighted(1)}
}

func (m *machine) Freeze(ctx context.Context) error {
	return m.inTurn(ctx, func() error { return m.api.send(ctx, vmState{State: statePaused}) })
}

func (m *machine) Thaw(ctx context.Context) error {
	return m.inTurn(ctx, func() error { return m.api.send(ctx, vmState{State: stateResumed}) })
}

func (m *machine) Snapshot(ctx context.Context, dir string) error {
	return m.whileFrozen(ctx, func() error {
		return m.tracker.Checked(func() error { return m.snapshot(ctx, dir) })
	})
}

func (m *machine) inTurn(ctx context.Context, f func() error) error {
	if err := m.turn.Acquire(ctx, 1); err != nil {
		return err
	}
	defer m.turn.Release(1)
	if err := m.Explain(f()); err != nil {
		return errors.Join(pager.Failure(m.spec), err)
	}
	return nil
}

func (m *machine) whileFrozen(ctx context.Context, f func() error) error {
	return m.inTurn(ctx, func() error {
		state, err := m.api.state(ctx)
		if err != nil {
			return err
		}
		if state != statePaused {
			return vmm.ErrNotFrozen
		}
		if err := m.checkWrites(); err != nil {
			return err
		}
		return f()
	})
}

func (m *machine) snapshot(ctx context.Context, dir string) error {
	// Any snapshot makes Firecracker forget which pages are dirty.
	if err := m.tracker.Forget(); err != nil {
		return err
	}
	memory, err := process.CreateOutput(inJail(m.spec, jailMemoryOut), m.spec.UID)
	if err != nil {
		return err
	}
	defer discard(memory)
	devices, err := process.CreateOutput(inJail(m.spec, jailDevicesOut), m.spec.UID)
	if err != nil {
		return err
	}
	defer discard(devices)

	if err := m.api.send(ctx, createSnapshot{Type: snapshotFull, Devices: jailDevicesOut, Memory: jailMemoryOut}); err != nil {
		return err
	}
	return files.WriteSnapshot(ctx, dir, Name, m.spec, files.State{Memory: memory, Devices: devices, Disk: process.Disk(m.spec)})
}

func discard(file *os.File) {
	_ = os.Remove(file.Name())
	_ = file.Close()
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

// refusedWrite is how Firecracker logs a write that the host refused with EIO, ENOSPC or EDQUOT. It passes the error
// on to the guest, whose programs were told long before that the write had worked. A guest can cause only other errors.
var refusedWrite = regexp.MustCompile(`Failed to execute Out virtio block request: .*\bcode: (5|28|122)\b.*`)

func (m *machine) checkWrites() error {
	if line := refusedWrite.FindString(m.Log()); line != "" {
		return m.tracker.Spoil(errors.New(line))
	}
	return nil
}
