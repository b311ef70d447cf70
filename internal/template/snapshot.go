package template

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/tapnet"
	"github.com/yurt-sandbox/yurt/internal/vmm"
)

// builderTimeout allows for an emulated guest on a busy host.
const builderTimeout = 5 * time.Minute

// snapshotEntry names a snapshot. Its memory holds pieces of the image, so only that very build will do.
func snapshotEntry(name string, image entry, agentSum [sha256.Size]byte, info vmm.Info, shape Shape) string {
	return entryName(name, image.BuildID, agentSum, kernelArgs, info, shape)
}

// builderSpec locates the VM of a build by its scratch directory alone, so that it is found after a crash.
func builderSpec(scratch string) vmm.Spec {
	return vmm.Spec{ID: entryName("template", scratch), Dir: scratch, Netns: filepath.Join(scratch, "netns")}
}

func (s *Store) removeBuilder(scratch string) error {
	spec := builderSpec(scratch)
	return errors.Join(s.vmm.Cleanup(spec), tapnet.Remove(spec.Netns))
}

// buildSnapshot boots a guest that has no way out, and saves it to out. The cache removes the VM.
func (s *Store) buildSnapshot(ctx context.Context, image Image, shape Shape, out, scratch string, progress func(string)) error {
	ctx, cancel := context.WithTimeout(ctx, builderTimeout)
	defer cancel()
	// Any user may read a snapshot's files, so their directory keeps others out.
	if err := os.Chmod(s.snapshots.dir, 0o700); err != nil {
		return err
	}
	spec := builderSpec(scratch)
	spec.BaseDisk, spec.UID = image.BaseDisk, s.uid
	spec.VCPUs, spec.MemoryMiB, spec.DiskMiB = shape.VCPUs, shape.MemoryMiB, shape.DiskMiB
	namespace, err := tapnet.Create(spec.Netns, s.uid)
	if err != nil {
		return err
	}
	defer namespace.Close()
	agent := guest.NewClient(namespace.DialGuest)
	defer agent.Close()

	var machine vmm.Machine
	err = runSteps(ctx, progress,
		step{fmt.Sprintf("booting with %d vCPU and %d MiB", shape.VCPUs, shape.MemoryMiB), func() (err error) {
			if machine, err = s.vmm.Boot(ctx, spec, image.Image); err != nil {
				return err
			}
			return agent.WaitReady(ctx, machine.Done())
		}},
		step{"loading common programs", func() error { return agent.Warm(ctx) }},
		step{"saving the snapshot", func() error {
			agent.Close() // no clone could use these connections
			if err := machine.Freeze(ctx); err != nil {
				return err
			}
			return machine.Snapshot(ctx, out)
		}},
	)
	if machine == nil {
		return err
	}
	defer machine.Detach()
	if console := machine.Console(); err != nil && console != "" {
		return fmt.Errorf("%w; the guest's console ends with:\n%s", err, console)
	}
	return err
}
