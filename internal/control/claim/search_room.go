package claim

import (
	"cmp"
	"context"
	"slices"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/control/pool"
	"github.com/yurt-sandbox/yurt/internal/sorted"
)

// maxClearings bounds how often one create gives up warm slots. Its sums can be wrong, since it
// sees neither the allocations of namespaces that are no tenants nor the job's constraints.
const maxClearings = 3

// size is an amount of the two resources that sandboxes compete for.
type size struct{ mhz, mib int64 }

func (s size) plus(o size) size { return size{s.mhz + o.mhz, s.mib + o.mib} }

func (s size) minus(o size) size { return size{s.mhz - o.mhz, s.mib - o.mib} }

func (s size) covers(o size) bool { return s.mhz >= o.mhz && s.mib >= o.mib }

// clearRoom retires warm slots of the same tenant if they are all that keeps the search's job from
// being placed, and reports whether it tried. A create that waits now matters more than a slot kept for later.
func (s *search) clearRoom(ctx context.Context, view *pool.Overview) (bool, error) {
	if s.clearings == maxClearings {
		return false, nil
	}
	spares := map[string][]*pool.Slot{}
	var rivals []*pool.Slot
	for _, sl := range cluster.ByJob(view.Slots) {
		switch {
		case sl.Tenant != s.pool.Tenant || sl.Kind == s.pool.Kind || sl.Reserved() || s.claimer.Nodes.Hosts.Cached()[sl.NodeID].Closed:
		case sl.Stage == cluster.StageWarm || (sl.Stage == cluster.StagePreparing && (!sl.Ordered() || sl.Booting)):
			spares[sl.NodeID] = append(spares[sl.NodeID], sl)
		case sl.Stage == cluster.StageUnplaced && !sl.Ordered():
			rivals = append(rivals, sl)
		}
	}
	for nodeID, slots := range sorted.Map(spares) {
		free, held, err := s.claimer.roomOn(ctx, nodeID)
		if err != nil {
			return false, err
		}
		victims := pickVictims(slots, held, free, sizeOf(s.pool.Job))
		if len(victims) == 0 {
			continue
		}
		s.clearings++
		// Refills that wait for room would take it first. The leader adds none while this job waits.
		for _, sl := range slices.Concat(rivals, victims) {
			if err := s.claimer.Pools.Withdraw(ctx, sl.ID); err != nil {
				s.claimer.Log.Debug("a slot could not be given up", "job", sl.ID.Name, "error", err)
			}
		}
		s.claimer.Log.Info("gave up warm slots to make room", "tenant", s.pool.Tenant, "slots", len(victims), "for", s.job.Name)
		return true, nil
	}
	return false, nil
}

// pickVictims returns few spares whose room, with what is free, covers need. It returns none if
// all of them are not enough, or if something other than room must be the obstacle.
func pickVictims(spares []*pool.Slot, held map[string]size, free, need size) []*pool.Slot {
	slices.SortFunc(spares, func(a, b *pool.Slot) int {
		// A boot is the most work to throw away.
		return cmp.Or(trueFirst(!a.Booting, !b.Booting), cmp.Compare(a.Stage, b.Stage), cmp.Compare(held[b.AllocID].mib, held[a.AllocID].mib), cmp.Compare(a.ID.Name, b.ID.Name))
	})
	for count := 0; count <= len(spares); count++ {
		if free.covers(need) {
			return spares[:count]
		}
		if count < len(spares) {
			free = free.plus(held[spares[count].AllocID])
		}
	}
	return nil
}

// roomOn returns what is free on a node, and what each of its allocations holds.
func (c *Claimer) roomOn(ctx context.Context, nodeID string) (free size, held map[string]size, err error) {
	n, _, err := c.Nomad.Nodes().Info(nodeID, nomadcall.Query(ctx, ""))
	if err != nil {
		return size{}, nil, nomadcall.Failure(err, "read node "+nodeID)
	}
	allocs, _, err := c.Nomad.Nodes().Allocations(nodeID, nomadcall.Query(ctx, ""))
	if err != nil {
		return size{}, nil, nomadcall.Failure(err, "list the allocations of node "+nodeID)
	}
	free = size{n.NodeResources.Cpu.CpuShares, n.NodeResources.Memory.MemoryMB}
	if r := n.ReservedResources; r != nil {
		free = free.minus(size{int64(r.Cpu.CpuShares), int64(r.Memory.MemoryMB)})
	}
	held = map[string]size{}
	for _, alloc := range allocs {
		if alloc.ClientTerminalStatus() || alloc.AllocatedResources == nil {
			continue
		}
		for _, task := range alloc.AllocatedResources.Tasks {
			held[alloc.ID] = held[alloc.ID].plus(size{task.Cpu.CpuShares, task.Memory.MemoryMB})
		}
		free = free.minus(held[alloc.ID])
	}
	return free, held, nil
}

func sizeOf(job *nomad.Job) (total size) {
	for _, task := range job.TaskGroups[0].Tasks {
		total = total.plus(size{int64(*task.Resources.CPU), int64(*task.Resources.MemoryMB)})
	}
	return total
}
