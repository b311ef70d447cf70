package qemu

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strconv"

	"github.com/yurt-sandbox/yurt/internal/vmm"
	"github.com/yurt-sandbox/yurt/internal/vmm/capture"
	"github.com/yurt-sandbox/yurt/internal/vmm/files"
	"github.com/yurt-sandbox/yurt/internal/vmm/process"
)

// machine needs no lock: QEMU's one monitor session at a time orders its calls.
type machine struct {
	*process.Process
	spec    vmm.Spec
	tracker *capture.Tracker
}

func newMachine(p *process.Process, spec vmm.Spec) *machine {
	return &machine{Process: p, spec: spec, tracker: capture.NewTracker(spec)}
}

func (m *machine) Freeze(ctx context.Context) error { return m.execute(ctx, "stop") }

func (m *machine) Thaw(ctx context.Context) error { return m.execute(ctx, "cont") }

func (m *machine) execute(ctx context.Context, command string) error {
	return m.Explain(withMonitor(ctx, m.spec, func(session *monitor) error {
		return session.execute(command, nil, nil)
	}))
}

// whileFrozen runs f in a session, which keeps a thaw out until f has returned.
func (m *machine) whileFrozen(ctx context.Context, f func(*monitor) error) error {
	return m.Explain(withMonitor(ctx, m.spec, func(session *monitor) error {
		status, err := session.status()
		if err != nil {
			return err
		}
		if status == "running" {
			return vmm.ErrNotFrozen
		}
		return f(session)
	}))
}

// Snapshot has QEMU save the devices alone, and reads the memory from outside.
// A migration would put both in one stream, which no clone could map.
func (m *machine) Snapshot(ctx context.Context, dir string) error {
	return m.whileFrozen(ctx, func(session *monitor) error {
		// Opened before QEMU next answers, which proves that the pid was still its own.
		memory, err := os.Open(fmt.Sprintf("/proc/%d/mem", m.PID()))
		if err != nil {
			return err
		}
		defer func() { _ = memory.Close() }()
		address, err := ramAddress(session)
		if err != nil {
			return err
		}
		devices, err := m.saveDevices(session)
		if err != nil {
			return err
		}
		defer func() { _ = devices.Close() }()

		state := files.State{Memory: io.NewSectionReader(memory, address, m.spec.MemoryBytes()), Devices: devices, Disk: process.Disk(m.spec)}
		return m.tracker.Checked(func() error { return files.WriteSnapshot(ctx, dir, Name, m.spec, state) })
	})
}

func (m *machine) saveDevices(session *monitor) (*os.File, error) {
	const name = "devices.out"
	file, err := process.CreateOutput(filepath.Join(process.Dir(m.spec), name), m.spec.UID)
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.Remove(file.Name()) }()
	// Despite its name this needs no Xen. With "live" it would give up the disks.
	if err := session.execute("xen-save-devices-state", map[string]any{"filename": name, "live": false}, nil); err != nil {
		_ = file.Close()
		return nil, err
	}
	return file, nil
}

var addressPattern = regexp.MustCompile(` is 0x([0-9a-f]+)`)

// ramAddress is where QEMU has mapped the guest's memory, which is one block.
func ramAddress(session *monitor) (int64, error) {
	var reply string
	if err := session.execute("human-monitor-command", map[string]any{"command-line": "gpa2hva 0"}, &reply); err != nil {
		return 0, err
	}
	match := addressPattern.FindStringSubmatch(reply)
	if match == nil {
		return 0, fmt.Errorf("find the guest's memory: QEMU said %q", reply)
	}
	return strconv.ParseInt(match[1], 16, 64)
}
