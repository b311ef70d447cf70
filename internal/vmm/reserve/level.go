//go:build linux

// Package reserve keeps a node's disk from filling under its VMs. Their disks are thin, so together they may
// promise more than the node has, and a write that then fails corrupts a guest's files. A guard therefore watches
// the free space, and names the VMs that must be frozen before any write can fail.
package reserve

import (
	"fmt"

	"github.com/yurt-sandbox/yurt/internal/vmm/volume"
)

// Level is a node's disk at one instant, in bytes.
type Level struct {
	volume.Space
	// Beside is what is free for the data directory's other files, such as templates, logs and the cache.
	Beside int64
	// Floor is where every VM is frozen.
	Floor int64
	// Reserve is where the VMs that write are frozen. It leaves room to capture the largest VM.
	Reserve int64
}

// floorOf gives a file system's floor: 256 MiB for most, which a fast writer needs many rounds to use up.
func floorOf(size int64) int64 {
	return min(max(min(size/32, 256<<20), size/1024, 32<<20), 2<<30)
}

// Short reports whether the node is into its reserve.
func (l Level) Short() bool { return l.Free < l.Reserve }

// Lack is how much more has to be free for the node to take a sandbox whose files need so many bytes.
func (l Level) Lack(need int64) int64 {
	return max(0, l.Reserve+l.Floor+need-l.Free, l.Floor-l.Beside)
}

func (l Level) String() string {
	return fmt.Sprintf("%d MiB are free for sandboxes and %d MiB for other files, and the reserve is %d MiB", l.Free>>20, l.Beside>>20, l.Reserve>>20)
}
