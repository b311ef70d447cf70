package sandbox

import (
	"cmp"

	"github.com/yurt-sandbox/yurt/internal/cgroup"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/template"
	"github.com/yurt-sandbox/yurt/internal/vmm"
)

// overheadMB is the part of a sandbox's memory that its guest does not get. The host's and KVM's page tables
// are charged to the VM too, about 4 MiB for each GiB, and OverheadMB covers only those of a small guest.
func overheadMB(memoryMB int) int { return OverheadMB + max(0, memoryMB-1024)/128 }

// GuestMiB is the memory of the guest that is booted for a sandbox of that size.
func GuestMiB(memoryMB int) int { return memoryMB - overheadMB(memoryMB) }

// guestMiB stays what it was when the guest was booted, through every snapshot.
func (r Record) guestMiB() int { return cmp.Or(r.GuestMiB, r.Spec.MemoryMB-OverheadMB) }

// memoryLimitMiB is the sandbox's size, or a little more for a guest that was booted with less overhead.
func (r Record) memoryLimitMiB() int { return r.guestMiB() + overheadMB(r.Spec.MemoryMB) }

// guestMiB is the memory of the VM that starts from the snapshot.
func (s *source) guestMiB() int {
	if s.diskOnly {
		return GuestMiB(s.Machine.MemoryMB)
	}
	return int(s.Memory.Size() >> 20)
}

func (r Record) shape() template.Shape {
	return template.Shape{VCPUs: r.Spec.VCPUs, MemoryMiB: r.guestMiB(), DiskMiB: r.Spec.DiskMB}
}

// vmmCPUs is the processor time that the VMM's devices get on top of the guest's.
const vmmCPUs = 0.5

func (r Record) limits() cgroup.Limits {
	return cgroup.Limits{CPUShares: r.Spec.CPUMHz, CPUs: float64(r.Spec.VCPUs) + vmmCPUs, Cores: r.Spec.Cores, MemoryMiB: r.memoryLimitMiB()}
}

// machine says what a snapshot of the VM depends on.
func (r Record) machine() snapshot.Machine {
	t := r.Template
	return snapshot.Machine{
		Pool: r.Spec.Pool, Template: r.Spec.Template, VCPUs: r.Spec.VCPUs, MemoryMB: r.Spec.MemoryMB, DiskMB: r.Spec.DiskMB,
		Image: t.ImageID + t.TopID, VMM: t.VMM.Name, VMMVersion: t.VMM.Version, CPU: t.VMM.CPU, HostKernel: vmm.HostKernel(),
	}
}
