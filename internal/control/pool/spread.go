package pool

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/control/cluster"
)

const (
	// maxAvoided bounds the size of a slot's job. Past that many nodes, slots are spread well enough.
	maxAvoided = 64
	// placeWithin bounds how long one round waits to learn where its slots went.
	placeWithin = 3 * time.Second
	// floorFor is how long the leader remembers a floor.
	floorFor = time.Minute

	// NodeIDAttribute is how a job's constraints and affinities name a node.
	NodeIDAttribute = "${node.unique.id}"
)

// placed returns the pool with its slots' job changed. A dispatch cannot say where a slot is to go, so such
// slots are registered as copies. They keep the pool's revision, and stand in for its other slots.
func (p *Pool) placed(change func(*nomad.Job)) *Pool {
	placed := *p
	placed.job, placed.steered = convert[*nomad.Job](p.job), true
	change(placed.job)
	return &placed
}

// avoiding returns the pool with its slots steered away from nodes, which Nomad then uses only if no other will do.
// A pool that has affinities of its own is returned as it is.
func (p *Pool) avoiding(nodes []string) *Pool {
	if len(nodes) == 0 || p.hasAffinities() {
		return p
	}
	list := strings.Join(nodes[:min(len(nodes), maxAvoided)], ",")
	return p.placed(func(job *nomad.Job) {
		job.AddAffinity(nomad.NewAffinity(NodeIDAttribute, nomad.ConstraintSetContainsAny, list, -100))
	})
}

func (p *Pool) hasAffinities() bool {
	return len(p.job.Affinities) > 0 || slices.ContainsFunc(p.job.TaskGroups, func(g *nomad.TaskGroup) bool {
		return len(g.Affinities) > 0 || slices.ContainsFunc(g.Tasks, func(t *nomad.Task) bool { return len(t.Affinities) > 0 })
	})
}

// on returns the pool with its slots constrained to one node.
func (p *Pool) on(nodeID string) *Pool {
	return p.placed(func(job *nomad.Job) { job.Constrain(nomad.NewConstraint(NodeIDAttribute, "=", nodeID)) })
}

// spread keeps a pool's free slots on different nodes, and with them its creates. Left alone, Nomad fills one node first.
type spread struct {
	counts map[Kind]map[string]int // of free slots, by node
	floors map[Kind]floor
	until  time.Time // when this round stops waiting for the scheduler
}

// floor is the count of slots on a crowded node when Nomad last put another there all the same. The emptier nodes
// evidently take no more, so a node with up to that many does not count as crowded.
type floor struct {
	count int
	until time.Time
}

func (s *spread) begin(free map[Kind][]*Slot) {
	s.counts, s.until = map[Kind]map[string]int{}, time.Time{}
	for of, slots := range free {
		for _, sl := range slots {
			s.add(of, sl.NodeID)
		}
	}
	if s.floors == nil {
		s.floors = map[Kind]floor{}
	}
	maps.DeleteFunc(s.floors, func(_ Kind, f floor) bool { return time.Now().After(f.until) })
}

func (s *spread) add(of Kind, nodeID string) {
	if s.counts[of] == nil {
		s.counts[of] = map[string]int{}
	}
	s.counts[of][nodeID]++
}

// crowded returns the nodes that have more of a kind's slots than another that could take one, the fullest first.
func (s *spread) crowded(of Kind, hosts map[string]cluster.Host, unready []string) []string {
	counts, least := s.counts[of], maxWarm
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
func (rf *Refiller) addSlot(ctx context.Context, p *Pool) error {
	hosts := rf.Nodes.Hosts.Cached()
	unready := slices.DeleteFunc(unprepared(hosts), func(id string) bool { return rf.newcomers[id].done() })
	crowded := rf.spread.crowded(p.Kind, hosts, unready)
	id, evalID, err := rf.Pools.MakeSlot(ctx, p.avoiding(slices.Concat(unready, crowded)), "")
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
func sortByWorth(slots []*Slot) {
	slices.SortFunc(slots, func(a, b *Slot) int {
		return cmp.Or(cmp.Compare(b.Stage, a.Stage), cmp.Compare(a.job.CreateIndex, b.job.CreateIndex))
	})
	seen, rank := map[string]int{}, map[*Slot]int{}
	for _, sl := range slots {
		rank[sl] = seen[sl.NodeID]
		seen[sl.NodeID]++
	}
	slices.SortStableFunc(slots, func(a, b *Slot) int { return cmp.Or(cmp.Compare(b.Stage, a.Stage), cmp.Compare(rank[a], rank[b])) })
}

// outsidePool reports whether a free slot does not count towards its pool's size, and if so whether to withdraw it.
func (rf *Refiller) outsidePool(sl *Slot) (outside, surplus bool) {
	switch {
	case rf.Nodes.Hosts.Cached()[sl.NodeID].Closed, rf.Nodes.Hosts.Cached()[sl.NodeID].Full:
		return true, sl.Stage != cluster.StageSilent
	case sl.reserved():
		return rf.Awaited(sl), false
	case sl.primer() && sl.Stage != cluster.StageWarm:
		return true, sl.Stage == cluster.StageUnplaced
	}
	return false, false
}

// Pin returns a copy of the pool whose slots are placed only on some nodes.
func (p *Pool) Pin(nodes []string) *Pool {
	job := convert[*nomad.Job](p.job)
	job.ParameterizedJob = nil
	job.Constrain(nomad.NewConstraint("${node.unique.id}", nomad.ConstraintSetContainsAny, strings.Join(nodes, ",")))
	placed := &Pool{Kind: Kind{p.Tenant, p.PoolName, RevisionOf(job)}, job: job, Shape: p.Shape, Custom: true}
	if p.build != "" {
		return placed.ofBuild(p.build)
	}
	return placed
}
