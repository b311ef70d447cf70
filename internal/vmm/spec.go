package vmm

import (
	"fmt"
	"path/filepath"
	"regexp"

	"github.com/yurt-sandbox/yurt/internal/cgroup"
)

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
	// UID is the user and group that the VMM runs as, and the tap's owner.
	UID int

	VCPUs, MemoryMiB, DiskMiB int

	// Limits covers the guest and its VMM together.
	Limits cgroup.Limits
	// DiskRate is set anew at each start, whatever a snapshot's VM had.
	DiskRate DiskRate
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
	switch {
	case !filepath.IsAbs(s.Netns):
		return fmt.Errorf("network namespace %q must be an absolute path", s.Netns)
	case !filepath.IsAbs(s.BaseDisk):
		return fmt.Errorf("base disk %q must be an absolute path", s.BaseDisk)
	case s.TopDisk != "" && !filepath.IsAbs(s.TopDisk):
		return fmt.Errorf("top disk %q must be an absolute path", s.TopDisk)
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
