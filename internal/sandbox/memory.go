package sandbox

import "cmp"

// overheadMB is the part of a sandbox's memory that its guest does not get. The host's and KVM's page tables
// are charged to the VM too, about 4 MiB for each GiB, and OverheadMB covers only those of a small guest.
func overheadMB(memoryMB int) int { return OverheadMB + max(0, memoryMB-1024)/128 }

// GuestMiB is the memory of the guest that is booted for a sandbox of that size.
func GuestMiB(memoryMB int) int { return memoryMB - overheadMB(memoryMB) }

// guestMiB stays what it was when the guest was booted, through every snapshot.
func (r record) guestMiB() int { return cmp.Or(r.GuestMiB, r.Spec.MemoryMB-OverheadMB) }

// memoryLimitMiB is the sandbox's size, or a little more for a guest that was booted with less overhead.
func (r record) memoryLimitMiB() int { return r.guestMiB() + overheadMB(r.Spec.MemoryMB) }

// guestMiB is the memory of the VM that starts from the snapshot.
func (from *source) guestMiB() int {
	if from.diskOnly {
		return GuestMiB(from.Machine.MemoryMB)
	}
	return int(from.Memory.Size() >> 20)
}
