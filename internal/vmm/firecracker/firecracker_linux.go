package firecracker

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync/atomic"

	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/tapnet"
	"github.com/yurt-sandbox/yurt/internal/vmm"
	"github.com/yurt-sandbox/yurt/internal/vmm/capture"
	"github.com/yurt-sandbox/yurt/internal/vmm/files"
	"github.com/yurt-sandbox/yurt/internal/vmm/firecracker/pager"
	"github.com/yurt-sandbox/yurt/internal/vmm/process"
)

// Firecracker ends when the guest resets through the keyboard controller, and
// emulates nothing else of that controller.
//
// The balloon reports free blocks from 256 KiB up. With the default of 2 MiB, a few pages
// that are still in use kept half of the freed memory from the host.
const kernelArgs = "console=ttyS0 reboot=k panic=-1 i8042.noaux i8042.nomux i8042.dumbkbd swiotlb=noforce page_reporting.page_reporting_order=6"

type VMM struct {
	config Config
	found  atomic.Pointer[installation]
}

// New returns a VMM that looks for Firecracker when it is first used.
func New(config Config) *VMM { return &VMM{config: config} }

func (f *VMM) Probe(ctx context.Context) (vmm.Info, error) {
	found, err := f.find(ctx)
	if err != nil {
		return vmm.Info{}, err
	}
	if err := process.CheckHost(); err != nil {
		return vmm.Info{}, err
	}
	// Clouds give different processors one name, so the numbers go with it.
	cpu := fmt.Sprintf("%s (family %s, model %s)", vmm.CPUInfo("model name"), vmm.CPUInfo("cpu family"), vmm.CPUInfo("model"))
	return vmm.Info{Name: Name, Version: found.firecracker.Version, CPU: cpu}, nil
}

func (f *VMM) find(ctx context.Context) (*installation, error) {
	found, err := findInstallation(ctx, f.config)
	f.found.Store(found)
	return found, err
}

// installed is find, unless that has succeeded before.
func (f *VMM) installed(ctx context.Context) (*installation, error) {
	if found := f.found.Load(); found != nil {
		return found, nil
	}
	return f.find(ctx)
}

func (f *VMM) Boot(ctx context.Context, spec vmm.Spec, image vmm.Image) (vmm.Machine, error) {
	shared := map[string]string{jailKernel: image.Kernel}
	source := bootSource{Kernel: jailKernel, Args: kernelArgs + " " + image.Args}
	if image.Initrd != "" {
		shared[jailInitrd], source.Initrd = image.Initrd, jailInitrd
	}
	devices := []request{drive{ID: "base", Path: jailBaseDisk, ReadOnly: true}, drive{ID: "disk", Path: jailDisk}}
	for _, d := range spec.Drives() {
		devices = append(devices, drive{ID: d.ID, Path: jailDrive(d), ReadOnly: true})
	}
	if found, err := f.installed(ctx); err != nil {
		return nil, err
	} else if found.firecracker.Major > 1 || found.firecracker.Minor >= reportingMinor {
		devices = append(devices, balloon{FreePageReporting: true})
	}
	return f.launch(ctx, spec, start{
		shared:   shared,
		makeDisk: func(path string) error { return files.BootDisk(ctx, path, spec, image) },
		requests: append(devices,
			machineConfig{VCPUs: spec.VCPUs, MemoryMiB: spec.MemoryMiB, TrackDirty: true},
			noNesting,
			source,
			networkInterface{ID: "net", Tap: tapnet.Tap, MAC: guest.MAC},
			action{Type: "InstanceStart"},
		),
	})
}

func (f *VMM) Restore(ctx context.Context, spec vmm.Spec, snapshotDir string) (vmm.Machine, error) {
	if err := files.CheckSnapshot(snapshotDir, Name, spec); err != nil {
		return nil, err
	}
	return f.launch(ctx, spec, start{
		shared: map[string]string{
			jailMemory:  filepath.Join(snapshotDir, files.Memory),
			jailDevices: filepath.Join(snapshotDir, files.Devices),
		},
		makeDisk: func(path string) error { return files.RestoreDisk(ctx, path, snapshotDir) },
		baseline: true,
		// Firecracker maps a file privately: clones share each page until they write to it.
		requests: load(memoryBackend{Type: "File", Path: jailMemory}),
	})
}

// Resume gives a lone VM a pager, which leaves the memory encrypted until the guest touches it.
// Pages from a pager are private, so forks map one decrypted file instead.
func (f *VMM) Resume(ctx context.Context, spec vmm.Spec, source vmm.Source) (vmm.Machine, error) {
	if err := files.CheckSource(source, spec); err != nil {
		return nil, err
	}
	devices := filepath.Join(process.Dir(spec), files.Devices)
	s := start{shared: map[string]string{jailDevices: devices}, baseline: true}
	if source.Share == "" {
		s.paged, s.requests = &source, load(memoryBackend{Type: "Uffd", Path: jailPager})
	} else {
		s.shared[jailMemory] = process.SharedPath(process.Dir(spec), source.Share, files.Memory)
		s.requests = load(memoryBackend{Type: "File", Path: jailMemory})
	}
	s.makeDisk = func(path string) error {
		err := errors.Join(os.WriteFile(devices, source.Devices, 0o400), os.Chown(devices, spec.UID, spec.UID), capture.UnpackDisk(ctx, spec, path, source))
		if err != nil || s.paged != nil {
			return err
		}
		return process.UnpackShared(ctx, spec, s.shared[jailMemory], source.Memory)
	}
	return f.launch(ctx, spec, s)
}

func (f *VMM) Supply(ctx context.Context, spec vmm.Spec, from vmm.Fetcher) error {
	return pager.Supply(ctx, spec, from)
}

func load(memory memoryBackend) []request {
	return []request{loadSnapshot{Devices: jailDevices, Memory: memory, TrackDirty: true, Resume: true}}
}

// launch starts Firecracker in a jail that has the read-only disks too.
func (f *VMM) launch(ctx context.Context, spec vmm.Spec, s start) (vmm.Machine, error) {
	if spec.UID == 0 {
		return nil, errors.New("firecracker must not run as root: give the VM a user id of its own")
	}
	found, err := f.installed(ctx)
	if err != nil {
		return nil, err
	}
	s.shared[jailBaseDisk] = spec.BaseDisk
	for _, d := range spec.Drives() {
		s.shared[jailDrive(d)] = d.Path
	}
	jail := jail{spec: spec, installation: found, shared: s.shared}

	var pagerFailure error
	p, err := process.Launch(ctx, spec, process.Plan{
		VMM:      Name,
		MakeDisk: s.makeDisk,
		Command:  func() (*exec.Cmd, error) { return jail.command(), jail.create() },
		Enter:    jail.enter,
		Run: func(ctx context.Context, p *process.Process) error {
			err := s.run(ctx, p, jail)
			pagerFailure = pager.Failure(spec) // before a failed launch removes its report
			return err
		},
	})
	if err != nil {
		return nil, errors.Join(pagerFailure, err)
	}
	return newMachine(p, spec), nil
}

func (f *VMM) Reattach(_ context.Context, spec vmm.Spec) (vmm.Machine, error) {
	p, err := process.Reattach(spec, Name)
	if err != nil {
		return nil, err
	}
	return newMachine(p, spec), nil
}

// Cleanup need not unmount the jail: its mounts end with the process.
func (f *VMM) Cleanup(spec vmm.Spec) error { return process.Cleanup(spec) }

// start is what sets a boot, a restore and a resume apart.
type start struct {
	// shared has the jail's read-only files, by their names inside.
	shared   map[string]string
	makeDisk func(path string) error
	// baseline is set if captures can be taken against the state that the VM starts in.
	baseline bool
	// paged is set if a pager is to serve its memory.
	paged    *vmm.Source
	requests []request
}

// run takes a new process to a running guest. It does its own work first, while the jailer does its.
func (s start) run(ctx context.Context, p *process.Process, jail jail) (err error) {
	var tripwire *pager.Tripwire
	if s.paged != nil {
		if tripwire, err = pager.Start(p, jail.spec, inJail(jail.spec, jailPager), s.paged.Memory); err != nil {
			return fmt.Errorf("start the pager: %w", err)
		}
		defer tripwire.Close()
		if s.paged.Missing != nil { // loading a snapshot already reads some pages
			supplying, stop := context.WithCancel(ctx)
			defer stop()
			go func() { _ = pager.Supply(supplying, jail.spec, s.paged.Missing) }()
		}
	}
	if s.baseline {
		if err := capture.Begin(ctx, jail.spec); err != nil {
			return err
		}
	}
	api := newClient(jail.spec)
	if err := api.await(ctx); err != nil {
		return err
	}
	if err := jail.seal(); err != nil {
		return fmt.Errorf("seal the jail: %w", err)
	}
	if tripwire != nil {
		if err := tripwire.Arm(p.PID()); err != nil {
			return fmt.Errorf("tie the VM to its pager: %w", err)
		}
		// Close the tripwire before the load, or a pager that died would leave the load waiting for a page.
		tripwire.Close()
	}
	for _, r := range append(s.requests, driveRates(jail.spec)...) {
		if err := api.send(ctx, r); err != nil {
			return err
		}
	}
	return nil
}
