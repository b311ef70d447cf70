//go:build linux

package reserve

import (
	"maps"

	"github.com/yurt-sandbox/yurt/internal/vmm/process"
)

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
		// What a VMM writes while its disk stays as it is, is a capture.
		if before, known := j.seen[id]; known && !now.DiskChanged.Equal(before.DiskChanged) {
			written[id] += now.Written - before.Written
		}
		// One that has stopped by itself does no harm, however little room others leave.
		if written[id] > allowance && written[id] > j.written[id] {
			v.Writers[id] = true
		}
	}
	j.seen, j.written, j.last = vms, written, v
	return v
}
