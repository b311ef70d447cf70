package firecracker

import (
	"context"
	"errors"
	"os"
	"regexp"

	"golang.org/x/sync/semaphore"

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
	// freed is what PrepareCapture found, until the next dump takes it. turn guards it.
	freed []files.Span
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

// refusedWrite is how Firecracker logs a write that the host refused with EIO, ENOSPC or EDQUOT. It passes the error
// on to the guest, whose programs were told long before that the write had worked. A guest can cause only other errors.
var refusedWrite = regexp.MustCompile(`Failed to execute Out virtio block request: .*\bcode: (5|28|122)\b.*`)

func (m *machine) checkWrites() error {
	if line := refusedWrite.FindString(m.Log()); line != "" {
		return m.tracker.Spoil(errors.New(line))
	}
	return nil
}
