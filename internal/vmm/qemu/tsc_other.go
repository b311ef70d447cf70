//go:build linux && !amd64

package qemu

// tscKHz is unknown: only x86 has a time stamp counter.
func tscKHz() int { return 0 }
