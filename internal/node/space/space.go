// Package space keeps a node's disk from filling, which would cost its guests their writes.
// Package reserve measures the disk and blames the writers. This one says what follows for sandboxes.
package space

import (
	"context"
	"log/slog"
	"sync/atomic"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/telemetry"
	"github.com/yurt-sandbox/yurt/internal/vmm/reserve"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

var (
	roomLevel    = telemetry.Node.Levels("yurt_node_disk_room_bytes", "What the node's sandboxes can still write, the reserve included.")
	reserveLevel = telemetry.Node.Levels("yurt_node_disk_reserve_bytes", "The room below which the node freezes the sandboxes that write.")
	fullLevel    = telemetry.Node.Levels("yurt_node_disk_full", "1 if the node takes no sandbox because its disk is full, else 0.")
	frozenLevel  = telemetry.Node.Levels("yurt_node_disk_frozen_sandboxes", "Sandboxes that are frozen until the node's disk has room.")
	storeRoom    = telemetry.Node.Levels("yurt_node_store_room_bytes", "What the snapshot store still takes, if it is a directory.")
	storeSize    = telemetry.Node.Levels("yurt_node_store_size_bytes", "The size of the snapshot store's file system, if it is a directory.")
)

// Guard watches the file system of a node's sandboxes. A nil one limits nothing.
type Guard struct {
	// Frozen counts the sandboxes that wait for room.
	Frozen atomic.Int32

	reserve  *reserve.Guard
	store    reserve.StoreDir
	shedding atomic.Bool
	filled   chan struct{}
}

// Open must come before any VM is thawed. The guard is this process's until ctx ends.
func Open(ctx context.Context, dir string, store reserve.StoreDir, log *slog.Logger) (_ *Guard, err error) {
	g := &Guard{store: store, filled: make(chan struct{}, 1)}
	if err = reserve.TakeOver(ctx, dir, log); err == nil {
		g.reserve, err = reserve.Open(dir, log)
	}
	return g, err
}

// Run watches until ctx ends. It calls shed to free so many bytes of the cache, and freeze whenever Stops holds for some VM.
func (g *Guard) Run(ctx context.Context, shed func(bytes int64), freeze func()) {
	if g == nil {
		return
	}
	wasFull := false
	g.reserve.Run(ctx, func(v reserve.Verdict) {
		// The cache goes well before the node would count as full.
		if lack := v.Lack(v.Floor); lack > 0 && g.shedding.CompareAndSwap(false, true) {
			go func() {
				defer g.shedding.Store(false)
				shed(lack)
			}()
		}
		if full := v.Lack(0) > 0; full != wasFull {
			wasFull = full
			wait.TrySend(g.filled, struct{}{})
		}
		if v.All || len(v.Writers) > 0 {
			freeze()
		}
	})
}

// Stops reports whether a VM must stay frozen.
func (g *Guard) Stops(vm string) bool { return g != nil && g.reserve.Verdict().Stops(vm) }

// Blames reports whether a VM was stopped for its own writing.
func (g *Guard) Blames(vm string) bool { return g.reserve.Verdict().Writers[vm] }

// Admit refuses a sandbox whose files, of so many bytes, would take the node near its reserve.
func (g *Guard) Admit(need int64) error {
	if g == nil {
		return nil
	}
	level := g.reserve.Verdict().Level
	switch {
	case level.Lack(0) > 0:
		return fault.New(fault.NoCapacity, "the node's disk is full: %s; kill sandboxes there, or give its data_dir %d MiB more", level, level.Lack(0)>>20+1)
	case level.Lack(need) > 0:
		return fault.New(fault.NoCapacity, "the node's disk is too full for the snapshot's %d MiB of files: %s", need>>20, level)
	}
	return nil
}

// CanCapture is false if a capture of so many bytes could take the node to its floor, where all its sandboxes are frozen.
func (g *Guard) CanCapture(bytes int64) bool {
	if g == nil {
		return true
	}
	level := g.reserve.Verdict().Level
	return level.Free-level.Floor >= bytes
}

// StoreTakes is false if the snapshot store is a directory without room for so many bytes.
func (g *Guard) StoreTakes(bytes int64) bool { return g == nil || g.store.Takes(bytes) }

// Status is what a node tells others of its disk.
type Status struct {
	// Full is why the node takes no sandbox, or nil.
	Full      error
	StoreFull bool
	// Filled yields when Full may have changed.
	Filled <-chan struct{}
}

// Status is as of the guard's last round.
func (g *Guard) Status() Status {
	return Status{Full: g.Admit(0), StoreFull: g.store.Full(), Filled: g.filled}
}

// Measure makes this guard the one that the node's metrics describe.
func (g *Guard) Measure() {
	roomLevel.Follow(func(add telemetry.Add) { add(float64(g.reserve.Verdict().Free)) })
	reserveLevel.Follow(func(add telemetry.Add) { add(float64(g.reserve.Verdict().Reserve)) })
	fullLevel.Follow(func(add telemetry.Add) { add(telemetry.Bool(g.Admit(0) != nil)) })
	frozenLevel.Follow(func(add telemetry.Add) { add(float64(g.Frozen.Load())) })
	storeRoom.Follow(func(add telemetry.Add) {
		if room, _, known := g.store.Usage(); known {
			add(float64(room))
		}
	})
	storeSize.Follow(func(add telemetry.Add) {
		if _, size, known := g.store.Usage(); known {
			add(float64(size))
		}
	})
}
