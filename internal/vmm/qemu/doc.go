// Package qemu runs VMs by software emulation, so that yurt works and is tested
// where there is no KVM. It is no security boundary.
//
// QEMU's microvm machine has no VM generation id, so a clone's randomness is
// its own only once the guest's agent has reseeded it.
package qemu

// Name is this VMM's name in fingerprints and snapshots.
const Name = "qemu"

type Config struct {
	// Binary defaults to qemu-system-x86_64 on PATH.
	Binary string
}
