package sandbox

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/telemetry"
	"github.com/yurt-sandbox/yurt/internal/vmm/reserve"
)

var (
	roomLevel    = telemetry.Node.Levels("yurt_node_disk_room_bytes", "What the node's sandboxes can still write, the reserve included.")
	reserveLevel = telemetry.Node.Levels("yurt_node_disk_reserve_bytes", "The room below which the node freezes the sandboxes that write.")
	fullLevel    = telemetry.Node.Levels("yurt_node_disk_full", "1 if the node takes no sandbox because its disk is full, else 0.")
	frozenLevel  = telemetry.Node.Levels("yurt_node_disk_frozen_sandboxes", "Sandboxes that are frozen until the node's disk has room.")
	storeRoom    = telemetry.Node.Levels("yurt_node_store_room_bytes", "What the snapshot store still takes, if it is a directory.")
	storeSize    = telemetry.Node.Levels("yurt_node_store_size_bytes", "The size of the snapshot store's file system, if it is a directory.")
)

// space carries out the verdicts of the node's disk guard. A nil one limits nothing.
type space struct {
	guard *reserve.Guard
	store reserve.StoreDir
	// held has each *Sandbox whose awaitSpace is at work.
	held     sync.Map
	shedding atomic.Bool
	filled   chan struct{}
	wasFull  bool // at the last round
}

// guardSpace must come before any VM is thawed.
func (h *Host) guardSpace(ctx context.Context, store reserve.StoreDir) (stop func(), err error) {
	ctx, stop = context.WithCancel(ctx)
	h.space = &space{store: store, filled: make(chan struct{}, 1)}
	if err = reserve.TakeOver(ctx, sandboxesDir(h.dataDir), h.log); err == nil {
		h.space.guard, err = reserve.Open(sandboxesDir(h.dataDir), h.log)
	}
	if err != nil {
		stop()
		return nil, err
	}
	go h.space.guard.Run(ctx, h.obey)
	return stop, nil
}

func (h *Host) obey(v reserve.Verdict) {
	sp := h.space
	// The cache goes well before the node would count as full.
	if lack := v.Lack(v.Floor); lack > 0 && sp.shedding.CompareAndSwap(false, true) {
		go func() {
			defer sp.shedding.Store(false)
			h.cache.Shed(lack)
		}()
	}
	if full := v.Lack(0) > 0; full != sp.wasFull {
		sp.wasFull = full
		select {
		case sp.filled <- struct{}{}:
		default:
		}
	}
	if !v.All && len(v.Writers) == 0 {
		return
	}
	for _, s := range h.all() {
		sp.holds(s)
	}
}

// holds is stops, and sees to it that the VM is frozen now and thawed later.
func (sp *space) holds(s *Sandbox) bool {
	if !sp.stops(s) {
		return false
	}
	// A slot is frozen already, a crashed VM is gone, and a still sandbox's processes never run.
	if r := s.current(); r.Still || r.Paused != nil || r.Crash != nil || (r.State != nodeapi.Running && r.State != nodeapi.Pausing) {
		return true
	}
	if _, held := sp.held.LoadOrStore(s, true); !held {
		go func() {
			defer sp.held.Delete(s)
			s.awaitSpace()
		}()
	}
	return true
}

// stops reports whether the sandbox must stay frozen.
func (sp *space) stops(s *Sandbox) bool { return sp != nil && sp.guard.Verdict().Stops(s.vm) }

// admit refuses a sandbox whose files, of so many bytes, would take the node near its reserve.
func (sp *space) admit(need int64) error {
	if sp == nil {
		return nil
	}
	level := sp.guard.Verdict().Level
	switch {
	case level.Lack(0) > 0:
		return fault.New(fault.NoCapacity, "the node's disk is full: %s; kill sandboxes there, or give its data_dir %d MiB more", level, level.Lack(0)>>20+1)
	case level.Lack(need) > 0:
		return fault.New(fault.NoCapacity, "the node's disk is too full for the snapshot's %d MiB of files: %s", need>>20, level)
	}
	return nil
}

// unpackedSize is the space that the snapshot's disk takes on a node.
func (from *source) unpackedSize() (size int64) {
	for _, e := range from.Disk.Layer.Extents {
		size += e.Length
	}
	return size
}

// DiskStatus is what a node tells others of its disk.
type DiskStatus struct {
	// Full is why the node takes no sandbox, or nil.
	Full      error
	StoreFull bool
	// Filled yields when Full may have changed.
	Filled <-chan struct{}
}

// DiskStatus is as of the guard's last round.
func (h *Host) DiskStatus() DiskStatus {
	return DiskStatus{Full: h.space.admit(0), StoreFull: h.space.store.Full(), Filled: h.space.filled}
}

func (sp *space) measure() {
	roomLevel.Follow(func(add telemetry.Add) { add(float64(sp.guard.Verdict().Free)) })
	reserveLevel.Follow(func(add telemetry.Add) { add(float64(sp.guard.Verdict().Reserve)) })
	fullLevel.Follow(func(add telemetry.Add) { add(telemetry.Bool(sp.admit(0) != nil)) })
	frozenLevel.Follow(func(add telemetry.Add) {
		count := 0.0
		for range sp.held.Range {
			count++
		}
		add(count)
	})
	storeRoom.Follow(func(add telemetry.Add) {
		if room, _, known := sp.store.Usage(); known {
			add(float64(room))
		}
	})
	storeSize.Follow(func(add telemetry.Add) {
		if _, size, known := sp.store.Usage(); known {
			add(float64(size))
		}
	})
}
