//go:build linux

// Package reserve keeps a node's disk from filling under its VMs. Their disks are thin, so together they may
// promise more than the node has, and a write that then fails corrupts a guest's files. A guard therefore watches
// the free space, and names the VMs that must be frozen before any write can fail.
package reserve

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/yurt-sandbox/yurt/internal/vmm"
	"github.com/yurt-sandbox/yurt/internal/vmm/process"
	"github.com/yurt-sandbox/yurt/internal/vmm/volume"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

const (
	// fastest is the most bytes a second that a node's VMs are taken to write together. The guard looks
	// again before they could use up a quarter of what is ready above the floor.
	fastest                  = 4 << 30
	minInterval, maxInterval = 10 * time.Millisecond, 250 * time.Millisecond
	// listEvery is how often the VMs are looked at while the free space does not move.
	listEvery = 10 * time.Second
)

// Guard watches the disk of one node.
type Guard struct {
	dir     string
	volume  *volume.Volume
	size    int64
	log     *slog.Logger
	verdict atomic.Pointer[Verdict]

	// These belong to the rounds.
	judge    judge
	vms      map[string]process.Activity
	specs    map[string]vmm.Spec
	listedAt time.Time
	freeThen int64
	failure  string
}

// Open returns the guard of the sandboxes in dir, whose parent is the node's data directory.
// The caller has called volume.Ensure and TakeOver.
func Open(dir string, log *slog.Logger) (*Guard, error) {
	_, size, err := volume.Usage(filepath.Dir(dir))
	if err != nil {
		return nil, err
	}
	g := &Guard{dir: dir, volume: volume.Open(dir, 2*floorOf(size)), size: size, log: log}
	// An earlier guard may have frozen every VM.
	g.judge.last.All = true
	g.listVMs()
	g.provide(g.level().Reserve)
	g.round()
	return g, nil
}

// Verdict is that of the last round.
func (g *Guard) Verdict() Verdict { return *g.verdict.Load() }

// Run gives act each round's verdict, until ctx ends. act must not block.
func (g *Guard) Run(ctx context.Context, act func(Verdict)) {
	var providing sync.WaitGroup
	defer providing.Wait()
	// On a busy disk this can take long, and that is when the rounds matter most.
	providing.Go(func() {
		for wait.For(ctx, g.interval()) == nil {
			g.provide(g.Verdict().Reserve)
		}
	})
	for act(g.Verdict()); wait.For(ctx, g.interval()) == nil; {
		act(g.round())
	}
}

func (g *Guard) interval() time.Duration {
	v := g.Verdict()
	if v.All {
		return maxInterval
	}
	return min(max(time.Duration(float64(v.Ready-v.Floor)/4/fastest*float64(time.Second)), minInterval), maxInterval)
}

// provide keeps the whole reserve allocated, so that it is there even if others fill the file system.
func (g *Guard) provide(reserve int64) {
	failure := ""
	if err := g.volume.Provide(reserve); err != nil {
		if failure = err.Error(); failure != g.failure {
			g.log.Error("cannot set space aside for the sandboxes", "error", err)
		}
	}
	g.failure = failure
}

func (g *Guard) round() Verdict {
	level := g.level()
	// Listing the VMs costs several reads for each.
	moved := max(level.Free-g.freeThen, g.freeThen-level.Free)
	if level.Short() && moved >= 1<<20 || moved > level.Floor/2 || time.Since(g.listedAt) > listEvery {
		g.listVMs()
		level = g.level()
		g.listedAt, g.freeThen = time.Now(), level.Free
	}
	v := g.judge.next(level, g.vms)
	g.verdict.Store(&v)
	for id := range v.Writers {
		// The VM that a template is booted in has no work to lose.
		if spec, runs := g.specs[id]; runs && !strings.HasPrefix(spec.Dir, g.dir+"/") {
			g.log.Warn("ending a template's VM, which is filling the disk", "vm", id, "error", process.Cleanup(spec))
		}
	}
	return v
}

// level takes a file system that cannot be asked for a full one.
func (g *Guard) level() Level {
	level := Level{Floor: floorOf(g.size)}
	level.Space, _ = g.volume.Space()
	level.Beside, _, _ = volume.Usage(filepath.Dir(g.dir))
	var largest int64
	for _, vm := range g.vms {
		largest = max(largest, vm.Memory)
	}
	level.Reserve = 4*level.Floor + min(largest, g.size/4)
	return level
}

func (g *Guard) listVMs() {
	specs, _ := process.Below(filepath.Dir(g.dir)) // without any, the floor still holds
	g.vms, g.specs = map[string]process.Activity{}, map[string]vmm.Spec{}
	for _, spec := range specs {
		if activity, err := process.ActivityOf(spec); err == nil {
			g.vms[spec.ID], g.specs[spec.ID] = activity, spec
		}
	}
}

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
