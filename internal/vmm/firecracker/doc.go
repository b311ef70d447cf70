// Package firecracker runs each VM in Firecracker under its jailer: as an
// unprivileged user, in mount, PID and network namespaces and a cgroup of its
// own, behind Firecracker's seccomp filters.
//
// The guest gets two disks, a network card, a balloon and a serial port. It has no
// metadata service, and every restore gives it a new VM generation id.
package firecracker

// Name is this VMM's name in fingerprints and snapshots.
const Name = "firecracker"

// Config locates Firecracker and the jailer of the same release.
type Config struct {
	// Binary defaults to firecracker on PATH. It must be statically linked.
	Binary string
	// Jailer defaults to jailer on PATH.
	Jailer string
}
