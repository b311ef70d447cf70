package refill

import (
	"cmp"
	"slices"
	"time"

	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/control/pool"
)

// stock is the leader's count of one pool's free slots. Each round takes it anew. In between, claims take slots out and refills put them in.
type stock struct {
	pool *pool.Pool
	// size is how many slots to have until the next round.
	size  int
	slots map[string]stocked // by the name of their job
	floor floor
}

type stocked struct {
	nodeID string
	made   time.Time // zero once an overview has shown it
}

// floorFor is how long the leader remembers a floor.
const floorFor = time.Minute

// floor is the count of slots on a crowded node when Nomad last put another there all the same. The emptier nodes
// evidently take no more, so a node with up to that many does not count as crowded.
type floor struct {
	count int
	until time.Time
}

// newStock has the free slots of an overview, and those of the last stock, which may be nil, that were made too late for it.
func newStock(p *pool.Pool, s *pool.Overview, free []*pool.Slot, last *stock) *stock {
	st := &stock{pool: p, slots: map[string]stocked{}}
	for _, sl := range free {
		st.slots[sl.ID.Name] = stocked{nodeID: sl.NodeID}
	}
	if last == nil || last.pool.Kind != p.Kind {
		return st
	}
	st.floor = last.floor
	for name, sl := range last.slots {
		if !sl.made.IsZero() && !sl.made.Before(s.Began) && s.Slots[cluster.JobID{Tenant: p.Tenant, Name: name}] == nil {
			st.slots[name] = sl
		}
	}
	return st
}

func (st *stock) lack() int { return max(0, st.size-len(st.slots)) }

func (st *stock) countByNode() map[string]int {
	counts := map[string]int{}
	for _, sl := range st.slots {
		counts[sl.nodeID]++
	}
	return counts
}

// crowded returns the nodes that have more of the slots than another that could take one, the fullest first.
// Keeping slots apart spreads the pool's creates. Left alone, Nomad fills one node first.
func (st *stock) crowded(hosts map[string]cluster.Host, nodes nodeCensus) (crowded []string) {
	counts, least, stocked := st.countByNode(), pool.MaxWarm, 0
	for id, count := range counts {
		if hosts[id].Open() && !slices.Contains(nodes.unready, id) {
			least, stocked = min(least, count), stocked+1
		}
	}
	if stocked < nodes.open-len(nodes.unready) {
		least = 0
	}
	if time.Now().Before(st.floor.until) {
		least = max(least, st.floor.count)
	}
	for id, count := range counts {
		if count > least && hosts[id].Open() {
			crowded = append(crowded, id)
		}
	}
	slices.SortFunc(crowded, func(a, b string) int { return cmp.Or(cmp.Compare(counts[b], counts[a]), cmp.Compare(a, b)) })
	return crowded
}

// nodeCensus is what a refill needs to know of all nodes. A round takes it, so that no refill goes through them.
type nodeCensus struct {
	open int
	// unready are the open ones that have yet to fetch the pools' templates.
	unready []string
}
