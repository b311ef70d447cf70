package qemu

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"sync/atomic"
	"time"

	"github.com/yurt-sandbox/yurt/internal/tapnet"
	"github.com/yurt-sandbox/yurt/internal/vmm"
	"github.com/yurt-sandbox/yurt/internal/vmm/capture"
	"github.com/yurt-sandbox/yurt/internal/vmm/files"
	"github.com/yurt-sandbox/yurt/internal/vmm/process"
)

// overheadMiB is added to a VM's memory limit for what emulation needs and
// Firecracker does not: translated code, its indexes, and QEMU's own heap.
const overheadMiB = codeCacheMiB + 128

type VMM struct {
	config Config
	found  atomic.Pointer[vmm.Program]
}

// New returns a VMM that looks for QEMU when it is first used.
func New(config Config) *VMM { return &VMM{config: config} }

func (q *VMM) Probe(ctx context.Context) (vmm.Info, error) {
	found, err := q.find(ctx)
	if err != nil {
		return vmm.Info{}, err
	}
	if err := process.CheckHost(); err != nil {
		return vmm.Info{}, err
	}
	return vmm.Info{Name: Name, Version: found.Version, CPU: "emulated " + cpuModel}, nil
}

func (q *VMM) Boot(ctx context.Context, spec vmm.Spec, image vmm.Image) (vmm.Machine, error) {
	return q.launch(ctx, spec, bootArgs(spec, image), process.Plan{
		MakeDisk: func(path string) error { return files.BootDisk(ctx, path, spec, image) },
		Run: func(ctx context.Context, _ *process.Process) error {
			return withMonitor(ctx, spec, func(m *monitor) error { return m.execute("cont", nil, nil) })
		},
	})
}

func (q *VMM) Restore(ctx context.Context, spec vmm.Spec, snapshotDir string) (vmm.Machine, error) {
	if err := files.CheckSnapshot(snapshotDir, Name, spec); err != nil {
		return nil, err
	}
	devices, err := os.Open(filepath.Join(snapshotDir, files.Devices))
	if err != nil {
		return nil, err
	}
	defer func() { _ = devices.Close() }()

	return q.load(ctx, spec, filepath.Join(snapshotDir, files.Memory), devices, func(disk string) error {
		return files.RestoreDisk(ctx, disk, snapshotDir)
	})
}

// Resume decrypts the memory into a file that Cleanup erases. A memfd would not do: each page that the guest changed would count
// twice against its limit, and never be reclaimed.
func (q *VMM) Resume(ctx context.Context, spec vmm.Spec, source vmm.Source) (vmm.Machine, error) {
	if err := files.CheckSource(source, spec); err != nil {
		return nil, err
	}
	devices, err := process.MemoryFile("devices", source.Devices)
	if err != nil {
		return nil, err
	}
	defer func() { _ = devices.Close() }()
	memory := process.SharedPath(process.Dir(spec), cmp.Or(source.Share, spec.ID), files.Memory)
	return q.load(ctx, spec, memory, devices, func(disk string) error {
		if err := capture.UnpackDisk(ctx, spec, disk, source); err != nil {
			return err
		}
		return process.UnpackShared(ctx, spec, memory, source.Memory)
	})
}

// load starts a saved VM, once prepare has made its files.
func (q *VMM) load(ctx context.Context, spec vmm.Spec, memory string, devices *os.File, prepare func(disk string) error) (vmm.Machine, error) {
	return q.launch(ctx, spec, restoreArgs(spec, memory), process.Plan{
		MakeDisk: prepare,
		Run: func(ctx context.Context, _ *process.Process) error {
			// This runs while QEMU starts.
			if err := capture.Begin(ctx, spec); err != nil {
				return err
			}
			return withMonitor(ctx, spec, resume)
		},
	}, devices)
}

// resume lets the guest run as soon as QEMU has loaded its devices.
func resume(m *monitor) error {
	if err := m.execute("cont", nil, nil); err != nil {
		return err
	}
	for {
		status, err := m.status()
		if err != nil || status == "running" {
			return err
		}
		if status != "inmigrate" {
			return fmt.Errorf("the restored VM is %s, not running", status)
		}
		time.Sleep(time.Millisecond)
	}
}

// launch completes plan and carries it out. QEMU inherits its monitor's socket,
// and then the files in inherit.
func (q *VMM) launch(ctx context.Context, spec vmm.Spec, args []string, plan process.Plan, inherit ...*os.File) (vmm.Machine, error) {
	if err := spec.Validate(); err != nil {
		return nil, err
	}
	found := q.found.Load()
	if found == nil {
		var err error
		if found, err = q.find(ctx); err != nil {
			return nil, err
		}
	}
	namespace, err := tapnet.Open(spec.Netns)
	if err != nil {
		return nil, err
	}
	defer func() { _ = namespace.Close() }()

	plan.VMM, plan.Enter = Name, namespace.Do
	plan.Command = func() (*exec.Cmd, error) {
		// QEMU writes snapshots into its working directory after it has dropped root.
		if err := os.Chmod(process.Dir(spec), 0o711); err != nil {
			return nil, err
		}
		socket, err := process.Listen("unix", monitorPath(spec))
		if err != nil {
			return nil, err
		}
		cmd := exec.Command(found.Path, append(args, userArgs(found, spec.UID)...)...)
		cmd.ExtraFiles = append([]*os.File{socket}, inherit...)
		return cmd, os.Chmod(monitorPath(spec), 0o600)
	}
	if spec.Limits.MemoryMiB != 0 {
		spec.Limits.MemoryMiB += overheadMiB
	}
	p, err := process.Launch(ctx, spec, plan)
	if err != nil {
		return nil, err
	}
	return newMachine(p, spec), nil
}

func (q *VMM) Reattach(_ context.Context, spec vmm.Spec) (vmm.Machine, error) {
	p, err := process.Reattach(spec, Name)
	if err != nil {
		return nil, err
	}
	return newMachine(p, spec), nil
}

func (q *VMM) Cleanup(spec vmm.Spec) error { return process.Cleanup(spec) }

var versionPattern = regexp.MustCompile(`version ((\d+)\.(\d+)\.\d+)`)

func (q *VMM) find(ctx context.Context) (*vmm.Program, error) {
	if err := vmm.CheckPlatform(); err != nil {
		return nil, err
	}
	path, err := exec.LookPath(cmp.Or(q.config.Binary, "qemu-system-x86_64"))
	if err != nil {
		return nil, fmt.Errorf("%w: install QEMU (the package qemu-system-x86 on Debian and Ubuntu): %w", vmm.ErrAbsent, err)
	}
	found, err := vmm.Identify(ctx, path, versionPattern, "QEMU")
	if err != nil {
		return nil, err
	}
	q.found.Store(&found)
	return &found, nil
}

// userArgs make QEMU drop root once it has opened its files.
func userArgs(qemu *vmm.Program, uid int) []string {
	user := fmt.Sprintf("%d:%d", uid, uid)
	if qemu.Major > 9 || qemu.Major == 9 && qemu.Minor >= 1 {
		return []string{"-run-with", "user=" + user}
	}
	return []string{"-runas", user}
}
