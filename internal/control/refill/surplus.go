package refill

import (
	"cmp"
	"slices"

	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/control/pool"
)

// sortByWorth puts first the slots to keep: the latest stage, then the fewest other slots on the same node, then the oldest.
func sortByWorth(slots []*pool.Slot) {
	slices.SortFunc(slots, func(a, b *pool.Slot) int {
		return cmp.Or(cmp.Compare(b.Stage, a.Stage), cmp.Compare(a.Job.CreateIndex, b.Job.CreateIndex))
	})
	seen, rank := map[string]int{}, map[*pool.Slot]int{}
	for _, sl := range slots {
		rank[sl] = seen[sl.NodeID]
		seen[sl.NodeID]++
	}
	slices.SortStableFunc(slots, func(a, b *pool.Slot) int { return cmp.Or(cmp.Compare(b.Stage, a.Stage), cmp.Compare(rank[a], rank[b])) })
}

// outsidePool reports whether a free slot does not count towards its pool's size, and if so whether to withdraw it.
func (rf *Refiller) outsidePool(sl *pool.Slot) (outside, surplus bool) {
	switch {
	case rf.Nodes.Hosts.Cached()[sl.NodeID].Closed, rf.Nodes.Hosts.Cached()[sl.NodeID].Full:
		return true, sl.Stage != cluster.StageSilent
	case sl.Reserved():
		return rf.Awaited(sl), false
	case sl.Primer() && sl.Stage != cluster.StageWarm:
		return true, sl.Stage == cluster.StageUnplaced
	}
	return false, false
}
