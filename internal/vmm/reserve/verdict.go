//go:build linux

// Package reserve keeps a node's disk from filling under its VMs. Their disks are thin, so together they may
// promise more than the node has, and a write that then fails corrupts a guest's files. A guard therefore watches
// the free space, and names the VMs that must be frozen before any write can fail.
package reserve

import (
	"fmt"
	"maps"

	"github.com/yurt-sandbox/yurt/internal/vmm/process"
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

// Verdict says which VMs must be frozen. It is not changed once it is given.
type Verdict struct {
	Level
	// Writers has the ids of the VMs that went on writing into the reserve. They stay here until the node has room again.
	Writers map[string]bool
	// All is set at the floor.
	All bool
}

// Stops reports whether the VM must be frozen.
func (v Verdict) Stops(id string) bool { return v.All || v.Writers[id] }

// judge turns a series of levels into verdicts.
type judge struct {
	last Verdict
	// seen is each VM at the last round, and written is what it has written since the node went into its reserve.
	seen    map[string]process.Activity
	written map[string]int64
}

func (j *judge) next(level Level, vms map[string]process.Activity) Verdict {
	v := Verdict{Level: level, Writers: j.last.Writers}
	v.All = level.Ready < level.Floor || j.last.All && level.Ready < level.Floor*3/2
	if level.Lack(0) == 0 {
		v.Writers, j.written = nil, nil
	}
	if !level.Short() {
		j.seen, j.last = nil, v
		return v
	}

	// The allowance shrinks with the room, so that many writers together cannot reach the floor either.
	allowance := max(min(level.Free-2*level.Floor, 2*level.Floor)/4, 1<<20)
	written := map[string]int64{}
	v.Writers = maps.Collect(maps.All(v.Writers))
	for id, now := range vms {
		written[id] = j.written[id]
		// Writes that leave the VM's disk unchanged come from a capture, and do not count.
		if before, known := j.seen[id]; known && !now.DiskChanged.Equal(before.DiskChanged) {
			written[id] += now.Written - before.Written
		}
		// A VM that has stopped writing does no harm, however little room others leave.
		if written[id] > allowance && written[id] > j.written[id] {
			v.Writers[id] = true
		}
	}
	j.seen, j.written, j.last = vms, written, v
	return v
}
