package refill

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/control/pool"
)

const (
	// placeWithin bounds how long one round waits to learn where its slots went.
	placeWithin = 3 * time.Second
	// floorFor is how long the leader remembers a floor.
	floorFor = time.Minute
)

// spread keeps a pool's free slots on different nodes, and with them its creates. Left alone, Nomad fills one node first.
type spread struct {
	counts map[pool.Kind]map[string]int // of free slots, by node
	floors map[pool.Kind]floor
	until  time.Time // when this round stops waiting for the scheduler
}

// floor is the count of slots on a crowded node when Nomad last put another there all the same. The emptier nodes
// evidently take no more, so a node with up to that many does not count as crowded.
type floor struct {
	count int
	until time.Time
}

func (s *spread) begin(free map[pool.Kind][]*pool.Slot) {
	s.counts, s.until = map[pool.Kind]map[string]int{}, time.Time{}
	for of, slots := range free {
		for _, sl := range slots {
			s.add(of, sl.NodeID)
		}
	}
	if s.floors == nil {
		s.floors = map[pool.Kind]floor{}
	}
	maps.DeleteFunc(s.floors, func(_ pool.Kind, f floor) bool { return time.Now().After(f.until) })
}

func (s *spread) add(of pool.Kind, nodeID string) {
	if s.counts[of] == nil {
		s.counts[of] = map[string]int{}
	}
	s.counts[of][nodeID]++
}

// crowded returns the nodes that have more of a kind's slots than another that could take one, the fullest first.
func (s *spread) crowded(of pool.Kind, hosts map[string]cluster.Host, unready []string) []string {
	counts, least := s.counts[of], pool.MaxWarm
	for id, h := range hosts {
		if h.Open() && !slices.Contains(unready, id) {
			least = min(least, counts[id])
		}
	}
	var crowded []string
	for id, count := range counts {
		if count > max(least, s.floors[of].count) && hosts[id].Open() {
			crowded = append(crowded, id)
		}
	}
	slices.SortFunc(crowded, func(a, b string) int { return cmp.Or(cmp.Compare(counts[b], counts[a]), cmp.Compare(a, b)) })
	return crowded
}

// addSlot makes one slot of a pool, on a node that has few of them.
func (rf *Refiller) addSlot(ctx context.Context, p *pool.Pool) error {
	hosts := rf.Nodes.Hosts.Cached()
	unready := slices.DeleteFunc(cluster.Unprepared(hosts), func(id string) bool { return rf.newNodes[id].done() })
	crowded := rf.spread.crowded(p.Kind, hosts, unready)
	id, evalID, err := rf.Pools.MakeSlot(ctx, p.Avoiding(slices.Concat(unready, crowded)), "")
	if err != nil || cluster.CountOpen(hosts) < 2 {
		return err
	}
	rf.spread.until = cmp.Or(rf.spread.until, time.Now().Add(placeWithin))
	ctx, cancel := context.WithDeadline(ctx, rf.spread.until)
	defer cancel()
	nodeID, _ := rf.Jobs.WhereIs(ctx, id, evalID) // at worst, the next slot goes to the same node
	if slices.Contains(crowded, nodeID) {
		rf.spread.floors[p.Kind] = floor{rf.spread.counts[p.Kind][nodeID], time.Now().Add(floorFor)}
	}
	rf.spread.add(p.Kind, nodeID)
	return nil
}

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
