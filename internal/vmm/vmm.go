// Package vmm is the one interface through which yurt runs a microVM. The
// packages firecracker and qemu implement it, and pass one conformance suite.
//
// A VM outlives the process that started it. All that is needed to find it
// again, or to remove what it left, is its Spec and what is on disk.
package vmm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"time"

	"github.com/yurt-sandbox/yurt/internal/cgroup"
	"github.com/yurt-sandbox/yurt/internal/snapshot/layer"
)

var (
	// ErrAbsent marks a VMM that this host does not have, as against a broken one.
	ErrAbsent = errors.New("VMM not available")
	// ErrGone marks a VM that has ended.
	ErrGone = errors.New("the VM has ended")
	// ErrWriteFailed is what Snapshot and Capture return once the host has lost a write to the VM's disk.
	ErrWriteFailed = errors.New("a write to the VM's disk has failed")
	// ErrNotFrozen is what Snapshot and Capture return for a VM that is running.
	ErrNotFrozen = errors.New("the VM must be frozen for a snapshot")
)

// VMM starts and finds VMs. A context bounds the call and never the VM's life.
// A Boot, Restore or Resume that fails leaves nothing behind.
type VMM interface {
	Finder
	// Boot starts a kernel with the image's writable disk, or an empty ext4 one.
	// It does not wait for the guest to come up.
	Boot(ctx context.Context, spec Spec, image Image) (Machine, error)
	// Restore starts a running copy of a snapshot, which must have the spec's
	// vCPUs, memory and disk size. It never writes to the snapshot, and clones
	// share its clean pages.
	Restore(ctx context.Context, spec Spec, snapshotDir string) (Machine, error)
	// Resume starts a running copy of a stored VM, which must have had the spec's
	// vCPUs, memory and disk size. If it meets a damaged frame, its error has a
	// *layer.DamageError. A VMM that reads memory on demand may meet one later:
	// the VM then ends, and the errors of its Machine have it.
	Resume(ctx context.Context, spec Spec, source Source) (Machine, error)
}

// OnDemand is a VMM that can Resume from a Source whose Memory still lacks some packs. Like a Finder, it serves the VMs of any release.
type OnDemand interface {
	// Supply serves such a VM what it asks for, and hands it each whole pack. It returns nil once the VM has them
	// all, or has ended. While no process calls it, a guest that touches a page of a missing pack waits.
	Supply(ctx context.Context, spec Spec, from Fetcher) error
}

// Fetcher reads the packs that a VM has started without. It is safe for concurrent use.
type Fetcher interface {
	Packs() []string
	Open(ctx context.Context, pack string) (*os.File, error)
	Range(ctx context.Context, pack string, offset, length int64) ([]byte, error)
}

// Finder is the part of a VMM that starts nothing. It finds and removes the VMs of any release.
type Finder interface {
	// Probe checks that VMs can run here. Its error names the missing
	// prerequisite and the fix.
	Probe(ctx context.Context) (Info, error)
	// Reattach finds a VM that was started earlier, and leaves it frozen or
	// running as it was. It returns ErrGone if the VM has ended.
	Reattach(ctx context.Context, spec Spec) (Machine, error)
	// Cleanup kills whatever is left of a VM, and removes its cgroup and all
	// that the VMM put in spec.Dir. It reads only spec.ID and spec.Dir, and may
	// be called again.
	Cleanup(spec Spec) error
}

// Machine is one VM. It is safe for concurrent use.
type Machine interface {
	// Freeze stops the guest, which then uses no CPU. It is idempotent.
	Freeze(ctx context.Context) error
	// Thaw lets the guest run again. It is idempotent.
	Thaw(ctx context.Context) error
	// Snapshot writes the memory, devices and writable disk of a frozen VM to
	// dir, which it makes if need be and which may be renamed later. The VM
	// stays frozen. The files are readable by any VMM's user, so a parent of
	// dir must keep others out.
	Snapshot(ctx context.Context, dir string) error
	// PrepareCapture does the part of the next Capture that needs no frozen VM. It is optional.
	PrepareCapture(ctx context.Context) error
	// Capture takes a frozen VM's differences from the baseline called since, and
	// leaves it frozen. The baseline that Restore or Resume started from is called
	// "". Only the one committed last is kept: for any other, the capture is whole.
	// A VM has one open capture at a time.
	Capture(ctx context.Context, since string) (Capture, error)
	Usage() (Usage, error)
	// Done is closed when the VM has ended.
	Done() <-chan struct{}
	// OOMKilled tells whether the host ended the VM for passing its memory limit.
	OOMKilled() bool
	// Kill ends the VM and waits for that. Its files remain until Cleanup.
	Kill(ctx context.Context) error
	// Detach lets go of the VM and leaves it as it is, for a later Reattach.
	Detach()
	// PID is the VMM's process id on the host.
	PID() int
	// Console is the tail of the serial console and the VMM's log, without
	// control characters. The guest chooses this text.
	Console() string
}

// Info says what a snapshot depends on.
type Info struct {
	Name    string `json:"name"`    // "firecracker" or "qemu"
	Version string `json:"version"` // such as "1.16.1"
	CPU     string `json:"cpu"`     // the processor that guests see
}

// Image is what a cold boot starts.
type Image struct {
	Kernel string // an uncompressed vmlinux
	Initrd string
	Args   string // kernel arguments; the VMM adds those for its console, timers and reboot
	// Disk is optional. The caller closes it once Boot has returned.
	Disk *layer.Reader
}

// Usage is the resource use of a VM, its VMM included.
type Usage struct {
	CPU time.Duration // since it started
	RSS uint64        // bytes, without the pages that it shares with its snapshot
}

// Capture is a VM at one instant, as its differences from a baseline. It is read after the VM has been
// thawed, and stays readable when the VM is gone, until Cleanup.
type Capture interface {
	// Devices is the VMM's own state, whole.
	Devices() []byte
	// Whole is set if the baseline asked for was not to be had. Memory and Disk then give all but zeros.
	Whole() bool
	// Memory and Disk give every page that the guest has changed, even to zeros. Memory may give unchanged pages too.
	// They write in order, and may reuse data once write has returned.
	Memory(ctx context.Context, write func(offset int64, data []byte) error) error
	Disk(ctx context.Context, write func(offset int64, data []byte) error) error
	// Freed is memory that the guest has given back, as extents with no frame. It is zeros, except for what Memory gives.
	Freed() []layer.Extent
	// Commit makes this instant the VM's baseline, under a name. That outlives this process.
	Commit(name string) error
	// Close ends the capture. Without a Commit, the baseline is as it was.
	Close() error
}

// Source is a VM's state in the snapshot store. The caller closes the readers once Resume has returned.
type Source struct {
	Devices      []byte
	Memory, Disk *layer.Reader
	// Share, if set, names the content for VMs that start from it side by side, as forks do. Those with the
	// same Share, and the same parent of Spec.Dir, share one decrypted copy. That goes with the last of them.
	Share string
	// Missing is set if Memory lacks some packs. It serves until Resume returns, and OnDemand.Supply is to follow.
	Missing Fetcher
}

// MaxVCPUs is the most that Firecracker gives a guest.
const MaxVCPUs = 32

// Spec describes one VM. The guest sees BaseDisk as /dev/vda, read-only, and its
// writable disk as /dev/vdb.
type Spec struct {
	// ID is unique on the host and names the VM's cgroup: up to 64 letters,
	// digits and hyphens.
	ID string
	// Dir is the VM's own directory. The VMM keeps its files in Dir/vm.
	Dir string
	// Netns is the path of a namespace made by tapnet.Create.
	Netns string
	// BaseDisk is shared between VMs. Like the kernel and the initramfs, the
	// file must be readable by UID; the directories above it need not be.
	BaseDisk string
	// TopDisk is optional, and like BaseDisk. The guest sees it as /dev/vdc. A VM
	// that starts from a snapshot needs the disks that the snapshot's VM had.
	TopDisk string
	// ModulesDisk is optional too, and comes last.
	ModulesDisk string
	// UID is the user and group that the VMM runs as, and the tap's owner.
	UID int

	VCPUs, MemoryMiB, DiskMiB int

	// Limits covers the guest and its VMM together.
	Limits cgroup.Limits
	// DiskRate is set anew at each start, whatever a snapshot's VM had.
	DiskRate DiskRate
}

// Drive is an optional, read-only disk. Snapshots record its ID.
type Drive struct{ ID, Path string }

// Drives lists the optional disks that the VM has, in the order in which the guest sees them.
func (s Spec) Drives() []Drive {
	return slices.DeleteFunc([]Drive{{"top", s.TopDisk}, {"modules", s.ModulesDisk}}, func(d Drive) bool { return d.Path == "" })
}

// DiskRate limits the reads and writes of each of a VM's disks. A zero field sets no limit.
type DiskRate struct{ BytesPerSecond, OpsPerSecond int64 }

func (s Spec) MemoryBytes() int64 { return int64(s.MemoryMiB) << 20 }

func (s Spec) DiskBytes() int64 { return int64(s.DiskMiB) << 20 }

var validID = regexp.MustCompile(`^[a-zA-Z0-9][a-zA-Z0-9-]{0,63}$`)

// ValidateLocation checks the fields by which an existing VM is found.
func (s Spec) ValidateLocation() error {
	if !validID.MatchString(s.ID) {
		return fmt.Errorf("VM id %q must be 1 to 64 letters, digits and hyphens", s.ID)
	}
	if !filepath.IsAbs(s.Dir) {
		return fmt.Errorf("VM directory %q must be an absolute path", s.Dir)
	}
	return nil
}

func (s Spec) Validate() error {
	if err := s.ValidateLocation(); err != nil {
		return err
	}
	for _, d := range s.Drives() {
		if !filepath.IsAbs(d.Path) {
			return fmt.Errorf("%s disk %q must be an absolute path", d.ID, d.Path)
		}
	}
	switch {
	case !filepath.IsAbs(s.Netns):
		return fmt.Errorf("network namespace %q must be an absolute path", s.Netns)
	case !filepath.IsAbs(s.BaseDisk):
		return fmt.Errorf("base disk %q must be an absolute path", s.BaseDisk)
	case s.UID < 0:
		return fmt.Errorf("user id %d must not be negative", s.UID)
	case s.VCPUs < 1 || s.VCPUs > MaxVCPUs:
		return fmt.Errorf("a VM has 1 to %d vCPUs, not %d", MaxVCPUs, s.VCPUs)
	case s.MemoryMiB < 1:
		return fmt.Errorf("a VM needs memory, and %d MiB is none", s.MemoryMiB)
	case s.DiskMiB < 1:
		return fmt.Errorf("a VM needs a writable disk, and %d MiB is none", s.DiskMiB)
	case s.Limits.MemoryMiB != 0 && s.Limits.MemoryMiB < s.MemoryMiB:
		return fmt.Errorf("the memory limit of %d MiB is below the guest's %d MiB", s.Limits.MemoryMiB, s.MemoryMiB)
	}
	return nil
}
