package catalog

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	nomad "github.com/hashicorp/nomad/api"
)

const (
	// maxAvoided bounds the size of a slot's job. Past that many nodes, slots are spread well enough.
	maxAvoided = 64
	// placeWithin bounds how long one round waits to learn where its slots went.
	placeWithin = 3 * time.Second
	// floorFor is how long it is remembered that the emptier nodes would not take a pool's slot.
	floorFor = time.Minute

	nodeIDAttribute = "${node.unique.id}"
)

// open reports whether Nomad would place a slot on the node.
func (h host) open() bool { return h.up && !h.closed && !h.unhealthy }

func countOpen(hosts map[string]host) (n int) {
	for _, h := range hosts {
		if h.open() {
			n++
		}
	}
	return n
}

// placed returns the pool with its slots' job changed. A dispatch cannot say where a slot is to go, so such
// slots are registered as copies. They keep the pool's revision, and stand in for its other slots.
func (p *pool) placed(change func(*nomad.Job)) *pool {
	placed := *p
	placed.job, placed.steered = convert[*nomad.Job](p.job), true
	change(placed.job)
	return &placed
}

// avoiding returns the pool whose slots go to some nodes only if no other will do. A pool that has affinities is placed by those alone.
func (p *pool) avoiding(nodes []string) *pool {
	if len(nodes) == 0 || p.hasAffinities() {
		return p
	}
	list := strings.Join(nodes[:min(len(nodes), maxAvoided)], ",")
	return p.placed(func(job *nomad.Job) {
		job.AddAffinity(nomad.NewAffinity(nodeIDAttribute, nomad.ConstraintSetContainsAny, list, -100))
	})
}

func (p *pool) hasAffinities() bool {
	return len(p.job.Affinities) > 0 || slices.ContainsFunc(p.job.TaskGroups, func(g *nomad.TaskGroup) bool {
		return len(g.Affinities) > 0 || slices.ContainsFunc(g.Tasks, func(t *nomad.Task) bool { return len(t.Affinities) > 0 })
	})
}

// on returns the pool whose slots go to one node or to none.
func (p *pool) on(nodeID string) *pool {
	return p.placed(func(job *nomad.Job) { job.Constrain(nomad.NewConstraint(nodeIDAttribute, "=", nodeID)) })
}

// whereIs waits for the scheduler's word on a new slot. The node is empty if it was not placed.
func (c *Catalog) whereIs(ctx context.Context, id jobID, evalID string) (nodeID string, _ error) {
	if _, err := (&hunt{Catalog: c, job: id, evalID: evalID, since: time.Now()}).awaitEvaluation(ctx); err != nil {
		return "", err
	}
	alloc, err := c.allocOf(ctx, id)
	if alloc == nil {
		return "", err
	}
	return alloc.NodeID, nil
}

// spread keeps a pool's free slots on different nodes, and with them its creates. Left alone, Nomad fills one node first.
type spread struct {
	counts map[kind]map[string]int // of free slots, by node
	floors map[kind]floor
	until  time.Time // when this round stops waiting for the scheduler
}

// floor is a count of slots below which a node has one only because it can take no more.
type floor struct {
	count int
	until time.Time
}

func (s *spread) begin(free map[kind][]*slot) {
	s.counts, s.until = map[kind]map[string]int{}, time.Time{}
	for of, slots := range free {
		for _, sl := range slots {
			s.add(of, sl.nodeID)
		}
	}
	if s.floors == nil {
		s.floors = map[kind]floor{}
	}
	maps.DeleteFunc(s.floors, func(_ kind, f floor) bool { return time.Now().After(f.until) })
}

func (s *spread) add(of kind, nodeID string) {
	if s.counts[of] == nil {
		s.counts[of] = map[string]int{}
	}
	s.counts[of][nodeID]++
}

// crowded returns the nodes that have more of a kind's slots than another that could take one, the fullest first.
func (s *spread) crowded(of kind, hosts map[string]host, unready []string) []string {
	counts, least := s.counts[of], maxWarm
	for id, h := range hosts {
		if h.open() && !slices.Contains(unready, id) {
			least = min(least, counts[id])
		}
	}
	var crowded []string
	for id, count := range counts {
		if count > max(least, s.floors[of].count) && hosts[id].open() {
			crowded = append(crowded, id)
		}
	}
	slices.SortFunc(crowded, func(a, b string) int { return cmp.Compare(counts[b], counts[a]) })
	return crowded
}

// addSlot makes one slot of a pool, on a node that has few of them.
func (k *keeper) addSlot(ctx context.Context, p *pool) error {
	hosts := k.hosts.cached()
	unready := slices.DeleteFunc(unprepared(hosts), func(id string) bool { return k.newcomers[id].done() })
	crowded := k.spread.crowded(p.kind, hosts, unready)
	id, evalID, err := k.makeSlot(ctx, p.avoiding(slices.Concat(unready, crowded)), "")
	if err != nil || countOpen(hosts) < 2 {
		return err
	}
	k.spread.until = cmp.Or(k.spread.until, time.Now().Add(placeWithin))
	ctx, cancel := context.WithDeadline(ctx, k.spread.until)
	defer cancel()
	nodeID, _ := k.whereIs(ctx, id, evalID) // at worst, the next slot goes to the same node
	if slices.Contains(crowded, nodeID) {
		k.spread.floors[p.kind] = floor{k.spread.counts[p.kind][nodeID], time.Now().Add(floorFor)}
	}
	k.spread.add(p.kind, nodeID)
	return nil
}

// sortByWorth puts first the slots to keep: the furthest on, then those with the fewest beside them, then the oldest.
func sortByWorth(slots []*slot) {
	slices.SortFunc(slots, func(a, b *slot) int {
		return cmp.Or(cmp.Compare(b.stage, a.stage), cmp.Compare(a.job.CreateIndex, b.job.CreateIndex))
	})
	seen, rank := map[string]int{}, map[*slot]int{}
	for _, sl := range slots {
		rank[sl] = seen[sl.nodeID]
		seen[sl.nodeID]++
	}
	slices.SortStableFunc(slots, func(a, b *slot) int { return cmp.Or(cmp.Compare(b.stage, a.stage), cmp.Compare(rank[a], rank[b])) })
}

// outsidePool reports whether a free slot does not count towards its pool's size, and then whether it is to go.
func (k *keeper) outsidePool(sl *slot) (outside, surplus bool) {
	switch {
	case k.hosts.cached()[sl.nodeID].closed, k.hosts.cached()[sl.nodeID].full:
		return true, sl.stage != stageSilent
	case sl.reserved():
		return k.mover.awaits(sl), false
	case sl.primer() && sl.stage != stageWarm:
		return true, sl.stage == stageUnplaced
	}
	return false, false
}
