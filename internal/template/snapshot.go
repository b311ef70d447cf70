package template

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/yurt-sandbox/yurt/internal/cgroup"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/tapnet"
	"github.com/yurt-sandbox/yurt/internal/vmm"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

// Room is what a caller lends to the VM that is booted if the snapshot which it asks for is missing.
//
// That VM ends with the call. Of several callers that ask for one snapshot, one boots it at a time,
// and if that one gives up, the next boots it again in its own room.
type Room struct {
	// UID runs the VM, so that it shares no user with another tenant's. 0 is the store's.
	UID    int
	Limits cgroup.Limits
	// Pin, if set, is told the snapshot's directory before that is looked for or made.
	Pin func(dir string)
	// Admit, if set, can refuse a new snapshot, which SnapshotsOf already lists as unfinished.
	Admit func() error
	// Waiting, if set, is told true when the caller has to wait for another's boot, and false when its own begins.
	Waiting func(bool)
	// Connect is for a build whose Network is open.
	Connect Connector
}

// These allow for an emulated guest on a busy host.
const (
	builderTimeout = 5 * time.Minute
	// readyTimeout comes on top, for a template's start and ready commands.
	readyTimeout = 10 * time.Minute
)

// snapshotEntry names a snapshot. Its memory holds pieces of the disks and of the kernel's image, so only those very builds will do.
func snapshotEntry(prefix string, kernel entry, modules Modules, build Build, agentSum [sha256.Size]byte, info vmm.Info, shape Shape) string {
	return entryName(prefix, kernel.BuildID, modules.ModulesID, build.RootID, build.TopID, build.Settings, build.Network, agentSum, kernelArgs, info, shape, hostKernel)
}

// hostKernel is in a snapshot's name because KVM may not load the state that another kernel saved, above all a newer one.
var hostKernel = vmm.HostKernel()

// ensureSnapshot finds the snapshot of a build that boots with the kernel of an image, or makes it.
func (s *Store) ensureSnapshot(ctx context.Context, prefix string, kernel entry, build Build, shape Shape, room Room, progress func(string)) (Snapshot, error) {
	agentSum, err := s.agent.sum()
	if err != nil {
		return Snapshot{}, err
	}
	release, err := s.release(ctx)
	if err != nil {
		return Snapshot{}, err
	}
	modules, err := s.modulesFor(ctx, kernel, build)
	if err != nil {
		return Snapshot{}, err
	}
	if room.Waiting == nil {
		room.Waiting = func(bool) {}
	}
	waiting := func() {
		room.Waiting(true)
		progress("waiting for its snapshot, which another sandbox is making")
	}
	name := snapshotEntry(prefix, kernel, modules, build, agentSum, release.Info, shape)
	if room.Pin != nil {
		room.Pin(filepath.Join(s.snapshots.dir, name))
	}
	snapshot, err := s.snapshots.ensure(ctx, name, waiting, func(out, scratch string) error {
		room.Waiting(false)
		s.pruneSnapshots()
		boot, err := s.bootable(ctx, kernel, agentSum)
		if err != nil {
			return err
		}
		if err := s.buildSnapshot(ctx, release, boot.with(modules), build, shape, room, out, scratch, progress); err != nil || room.Admit == nil {
			return err
		}
		return room.Admit()
	})
	return Snapshot{
		Dir: snapshot.dir, ID: snapshot.BuildID, VMM: release.Info, Modules: modules,
		BaseDisk: build.Root, ImageID: build.RootID, TopDisk: build.Top, TopID: build.TopID, Settings: build.Settings, Network: build.Network,
	}, err
}

// builderSpec locates the VM of a build by its scratch directory alone, so that it is found after a crash.
func builderSpec(scratch string) vmm.Spec {
	return vmm.Spec{ID: entryName("template", scratch), Dir: scratch, Netns: filepath.Join(scratch, "netns")}
}

func (s *Store) removeBuilder(scratch string) error {
	spec := builderSpec(scratch)
	return errors.Join(s.vmm.Cleanup(spec), tapnet.Remove(spec.Netns))
}

// buildSnapshot boots a guest, and saves it to out. The cache removes the VM.
func (s *Store) buildSnapshot(ctx context.Context, hypervisor vmm.VMM, image Image, build Build, shape Shape, room Room, out, scratch string, progress func(string)) error {
	timeout := builderTimeout
	if build.Settings.Launches() {
		timeout += readyTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	// Any user may read a snapshot's files, so their directory keeps others out.
	if err := os.Chmod(s.snapshots.dir, 0o700); err != nil {
		return err
	}
	spec := builderSpec(scratch)
	spec.BaseDisk, spec.TopDisk, spec.ModulesDisk, spec.UID = build.Root, build.Top, image.ModulesDisk, cmp.Or(room.UID, s.uid)
	spec.VCPUs, spec.MemoryMiB, spec.DiskMiB = shape.VCPUs, shape.MemoryMiB, shape.DiskMiB
	spec.Limits, spec.DiskRate = room.Limits, s.diskRate
	namespace, err := tapnet.Create(spec.Netns, spec.UID)
	if err != nil {
		return err
	}
	defer namespace.Close()
	uplink := Uplink(unplugged{})
	if build.Network.Open() {
		if uplink, err = room.Connect(ctx, namespace, build.Network.Policy); err != nil {
			return fmt.Errorf("opening its gateway: %w", err)
		}
	}
	defer uplink.Close()
	agent := guest.NewClient(namespace.DialGuest)
	defer agent.Close()

	progress(fmt.Sprintf("booting with %d vCPU and %d MiB", shape.VCPUs, shape.MemoryMiB))
	machine, err := hypervisor.Boot(ctx, spec, image.Image)
	if err != nil {
		return fmt.Errorf("booting: %w", err)
	}
	defer machine.Detach()
	// A call to a guest that has ended gets no answer, and no refusal either.
	ctx, ended := context.WithCancelCause(ctx)
	defer ended(nil)
	wait.AfterClose(ctx, machine.Done(), func() { ended(errors.New("the VM ended")) })
	if err = agent.WaitReady(ctx, machine.Done()); err == nil {
		err = runSteps(ctx, progress, snapshotSteps(ctx, machine, agent, uplink, build.Settings, out)...)
	}
	if err != nil && machine.OOMKilled() {
		return fault.New(fault.StartFailed, "the template's VM passed the sandbox's memory limit of %d MiB; give the sandbox more memory", room.Limits.MemoryMiB)
	}
	if console := machine.Console(); err != nil && console != "" {
		return fmt.Errorf("%w; the guest's console ends with:\n%s", err, console)
	}
	return err
}

// snapshotSteps lead from a booted guest to its snapshot in out.
func snapshotSteps(ctx context.Context, machine vmm.Machine, agent *guest.Client, uplink Uplink, settings guest.Settings, out string) []step {
	steps := []step{{"applying its settings", func() error {
		if err := agent.Configure(ctx, settings); err != nil {
			return fault.New(fault.StartFailed, "%v", err)
		}
		return nil
	}}}
	if uplink.CA() != nil {
		steps = append(steps, step{"giving it the tenant's CA", func() error { return trust(ctx, agent, uplink.CA()) }})
	}
	if settings.Launches() {
		steps = append(steps, step{"running its start and ready commands", func() error { return uplink.Explain(agent.Launch(ctx, settings, readyTimeout)) }})
	}
	return append(steps,
		step{"loading common programs", func() error { return agent.Warm(ctx) }},
		step{"saving the snapshot", func() error {
			if settings.Launches() {
				if err := settle(ctx, agent, uplink, out); err != nil {
					return err
				}
			}
			agent.Close() // no clone could use these connections
			if err := machine.Freeze(ctx); err != nil {
				return err
			}
			return machine.Snapshot(ctx, out)
		}},
	)
}
