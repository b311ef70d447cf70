//go:build linux

package reserve

import (
	"fmt"
	"maps"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/internal/vmm/process"
	"github.com/yurt-sandbox/yurt/internal/vmm/volume"
)

const (
	mib   = 1 << 20
	floor = 256 * mib
)

// model is a node whose VMs write at each round unless the verdict stops them.
type model struct {
	judge
	free int64
	vms  map[string]process.Activity
}

func newModel() *model { return &model{free: 8 * floor, vms: map[string]process.Activity{}} }

func (m *model) rounds(count int, rates map[string]int64) Verdict {
	for range count {
		for id, rate := range rates {
			if vm := m.vms[id]; !m.last.Stops(id) && rate > 0 {
				m.vms[id] = process.Activity{Written: vm.Written + rate, DiskChanged: vm.DiskChanged.Add(time.Second)}
				m.free -= rate
			}
		}
		m.next(Level{Space: volume.Space{Ready: m.free, Free: m.free}, Beside: m.free, Floor: floor, Reserve: 4 * floor}, maps.Clone(m.vms))
	}
	return m.last
}

func TestTheWriterIsStoppedAndNotItsNeighbour(t *testing.T) {
	m, rates := newModel(), map[string]int64{"writer": 50 * mib, "neighbour": 64 << 10}
	if v := m.rounds(500, rates); !v.Stops("writer") || v.Stops("neighbour") || m.free < 2*floor {
		t.Fatalf("with %d MiB free, the verdict is %+v", m.free/mib, v)
	}
	m.free = 4*floor + mib
	if v := m.rounds(1, nil); !v.Stops("writer") {
		t.Error("the writer goes on at the very edge of the reserve")
	}
	m.free = 6 * floor
	if v := m.rounds(1, nil); v.Stops("writer") {
		t.Error("the writer is still stopped on a node with room")
	}
}

func TestManyWritersDoNotReachTheFloor(t *testing.T) {
	m, rates := newModel(), map[string]int64{"idle": 0}
	for i := range 100 {
		rates[fmt.Sprint(i)] = mib / 2
	}
	if v := m.rounds(500, rates); len(v.Writers) != 100 || v.Stops("idle") {
		t.Errorf("with %d MiB free, it stops %d writers, and all: %t", m.free/mib, len(v.Writers), v.All)
	}
}

func TestAtTheFloorAllAreStoppedAndNoneIsBlamed(t *testing.T) {
	m, rates := newModel(), map[string]int64{"a": 4096}
	m.rounds(3, rates)
	for _, step := range []struct {
		free int64
		all  bool
	}{{0, true}, {floor + mib, true}, {2 * floor, false}} {
		m.free = step.free
		if v := m.rounds(3, rates); v.Stops("a") != step.all || len(v.Writers) > 0 {
			t.Errorf("with %d MiB free, the verdict is %+v", step.free/mib, v)
		}
	}
}

func TestACaptureIsNoWriting(t *testing.T) {
	m := newModel()
	m.free = 3 * floor
	m.rounds(3, map[string]int64{"a": 4096})
	m.vms["a"] = process.Activity{Written: floor, DiskChanged: m.vms["a"].DiskChanged}
	if m.rounds(1, nil).Stops("a") {
		t.Error("it is stopped")
	}
}
