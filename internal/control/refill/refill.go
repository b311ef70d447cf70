// Package refill keeps the pools warm. It runs only on the leader. In each round the Refiller decides, from a look at the
// whole cluster, what each pool is to have. Between rounds the Filler replaces the slots that are claimed.
package refill

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/control/pool"
	"github.com/yurt-sandbox/yurt/internal/control/templates"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/sorted"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

const (
	// LookEvery is how often the leader looks unprompted, since nodes announce nothing by themselves.
	LookEvery = 5 * time.Second
	// orderGrace is how long a slot that a create made is left for that create, at each stage.
	orderGrace = pool.RoomPatience + nomadcall.Timeout
	// maxGrowth bounds what one pool gains in one round, so that it does not hold up the others.
	maxGrowth = 32

	firstBackoff = 2 * time.Second
	maxBackoff   = 2 * time.Minute
)

// Refiller keeps each pool at its size, spread over the nodes and on its template's current build.
// It is the leader's, and for one goroutine. Losing what it remembers only delays things.
type Refiller struct {
	Nodes     *cluster.Nodes
	Jobs      *cluster.Jobs
	Pools     *pool.Pools
	Templates *templates.Resolver
	Filler    *Filler
	Log       *slog.Logger
	// Awaited reports whether a move still needs the slot that was reserved for it.
	Awaited func(*pool.Slot) bool
	// Stages times how long each slot has been at its stage.
	Stages wait.Ages[SlotAtStage]

	newNodes  map[string]*newNode    // by node id
	proven    map[cluster.JobID]bool // slots that were seen to work
	leftBoots map[cluster.JobID]bool // slots that are kept for the retry of their create
	backoffs  map[pool.Kind]retry
	pins      pins
	madeWay   time.Time // when a rolling pool last gave up a slot for want of room
}

// Begin starts a round. It returns the overview with each pool pinned to its template's build.
func (rf *Refiller) Begin(ctx context.Context, s *pool.Overview) *pool.Overview {
	s = rf.pinAll(ctx, s)
	rf.Stages.Begin()
	rf.noteFailures(ctx, s)
	return s
}

// Resize withdraws the slots that no pool wants, and makes those that are lacking.
func (rf *Refiller) Resize(ctx context.Context, s *pool.Overview) error {
	errs := []error{rf.prepareNodes(ctx, s)}
	surplus, orders := rf.plan(s)
	for _, sl := range surplus {
		// The slot may have been claimed since the overview, or be unknown to its node as yet.
		if err := rf.Pools.Withdraw(ctx, sl.ID); !slices.Contains([]fault.Code{fault.Conflict, fault.NotFound, fault.SandboxNotFound}, fault.CodeOf(err)) {
			errs = append(errs, err)
		}
	}
	hosts := rf.Nodes.Hosts.Cached()
	unready := slices.DeleteFunc(cluster.Unprepared(hosts), func(id string) bool { return rf.newNodes[id].done() })
	failed, err := rf.Filler.restock(ctx, s, orders, nodeCensus{cluster.CountOpen(hosts), unready})
	for _, kind := range failed {
		rf.backOff(kind)
	}
	return errors.Join(append(errs, err)...)
}

// Failing reports whether the pool's slots have lately failed to start.
func (rf *Refiller) Failing(p *pool.Pool) bool {
	_, failing := rf.backoffs[p.Kind]
	return failing
}

// ForgetTags makes the next round ask the tag index where the pools' templates lead.
func (rf *Refiller) ForgetTags() { rf.pins = pins{} }

// SlotAtStage is the key of Refiller.Stages, so a slot's age starts again at each stage.
type SlotAtStage struct {
	Job   cluster.JobID
	Stage cluster.Stage
}

func (rf *Refiller) Age(sl *pool.Slot) time.Duration {
	return rf.Stages.Age(SlotAtStage{sl.ID, sl.Stage})
}

// retry delays the next slot of a pool whose slots fail.
type retry struct {
	pauses backoff.BackOff
	until  time.Time
}

// plan returns the unclaimed slots that no pool wants, and the order for each pool.
func (rf *Refiller) plan(s *pool.Overview) (surplus []*pool.Slot, orders []order) {
	rf.noteLeftBoots(s)
	free := map[pool.Kind][]*pool.Slot{}
	waiting := map[string]bool{} // tenants with a create that waits for room
	for _, sl := range cluster.ByJob(s.Slots) {
		if !sl.Free() {
			continue
		}
		waiting[sl.Tenant] = waiting[sl.Tenant] || (sl.Stage == cluster.StageUnplaced && sl.Ordered())
		if outside, unwanted := rf.outsidePool(sl); unwanted {
			surplus = append(surplus, sl)
		} else if !outside {
			free[sl.Kind] = append(free[sl.Kind], sl)
		}
	}
	wanted := map[pool.Kind]int{}
	for _, p := range cluster.ByJob(s.Pools) {
		wanted[p.Kind] = p.Warm
		rf.keepOutgoing(p, free, wanted)
	}
	for kind, slots := range sorted.MapFunc(free, pool.Kind.Compare) {
		sortByWorth(slots)
		keep := wanted[kind]
		free[kind] = nil
		for _, sl := range slots {
			switch {
			case sl.Ordered() && rf.Age(sl) < rf.graceFor(sl):
			case keep > 0:
				keep--
			case sl.Stage != cluster.StageSilent:
				surplus = append(surplus, sl)
				continue
			}
			free[kind] = append(free[kind], sl)
		}
	}
	for _, p := range cluster.ByJob(s.Pools) {
		o := order{pool: p, free: free[p.Kind], growth: maxGrowth, held: waiting[p.Tenant] || p.Unresolved}
		if b, failing := rf.backoffs[p.Kind]; failing {
			// One at a time, until one works.
			trying := slices.ContainsFunc(o.free, func(sl *pool.Slot) bool { return sl.Stage != cluster.StageWarm })
			o.growth, o.held = 1, o.held || trying || time.Now().Before(b.until)
		}
		orders = append(orders, o)
	}
	return surplus, orders
}

// noteFailures backs off the pools whose slots died before they were ready, and ends the
// backoff of those that have a new slot which works.
func (rf *Refiller) noteFailures(ctx context.Context, s *pool.Overview) {
	proven, failed := map[cluster.JobID]bool{}, map[pool.Kind]*pool.Slot{}
	for id, sl := range cluster.ByJob(s.Slots) {
		works := sl.Stage == cluster.StageWarm || sl.Stage == cluster.StageClaimed
		if works && !rf.proven[id] {
			delete(rf.backoffs, sl.Kind)
		}
		proven[id] = works || rf.proven[id]
		if sl.Stage == cluster.StageDead && !proven[id] && hasFailed(sl) {
			failed[sl.Kind] = sl
		}
	}
	rf.proven = proven
	for kind, sl := range sorted.MapFunc(failed, pool.Kind.Compare) {
		reason := "unknown"
		if alloc, err := rf.Jobs.AllocOf(ctx, sl.ID); err == nil && alloc != nil {
			reason = cluster.FailureOf(alloc)
		}
		rf.Log.Error("a slot failed to start", "tenant", kind.Tenant, "pool", kind.PoolName, "reason", reason, "pause", rf.backOff(kind))
	}
	maps.DeleteFunc(rf.backoffs, func(kind pool.Kind, _ retry) bool {
		p := s.Pools[cluster.JobID{Tenant: kind.Tenant, Name: kind.PoolName}]
		return p == nil || p.Kind != kind
	})
}

func (rf *Refiller) backOff(of pool.Kind) time.Duration {
	if rf.backoffs == nil {
		rf.backoffs = map[pool.Kind]retry{}
	}
	pauses := cmp.Or(rf.backoffs[of].pauses, wait.Backoff(firstBackoff, maxBackoff))
	pause := pauses.NextBackOff()
	rf.backoffs[of] = retry{pauses, time.Now().Add(pause)}
	return pause
}

func hasFailed(sl *pool.Slot) bool {
	if sl.Job.JobSummary != nil {
		for _, group := range sl.Job.JobSummary.Summary {
			if group.Failed > 0 {
				return true
			}
		}
	}
	return false
}
