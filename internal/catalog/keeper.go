package catalog

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

const (
	// settleFor lets the create that woke the keeper answer first, and gathers others with it.
	settleFor = 100 * time.Millisecond
	// Nodes announce nothing by themselves, so the keeper also looks unprompted.
	lookEvery = 5 * time.Second
	// orderGrace is how long a slot that a create made is left for that create, at each stage.
	orderGrace = roomPatience + callTimeout
	// maxRefills bounds one pool's dispatches in one round, so that it does not hold up the others.
	maxRefills = 32

	firstBackoff = 2 * time.Second
	maxBackoff   = 2 * time.Minute
)

// Keep does the work that belongs to no request, until ctx ends: it keeps the pools at their sizes,
// repairs records, and removes what ended sandboxes leave. Of all replicas, only the one that holds the lock in
// namespace acts.
func (c *Catalog) Keep(ctx context.Context, namespace string, secrets Secrets) {
	c.withLock(ctx, namespace, func(ctx context.Context) {
		defer measureKeeper()()
		k := newKeeper(c, secrets)
		k.namespace = namespace
		defer k.mover.close()
		var collecting sync.WaitGroup
		defer collecting.Wait()
		collecting.Go(func() { c.measureRoom(ctx) })
		collecting.Go(func() { c.sharePeers(ctx) })
		if c.store != nil {
			k.collector.secrets = secrets
			collecting.Go(func() { k.collector.run(ctx) })
		}
		for ctx.Err() == nil {
			began := time.Now()
			err := k.round(ctx)
			if err != nil && ctx.Err() == nil {
				c.log.Warn("keeping the pools", "error", err)
			}
			took := time.Since(began)
			measureRound(took, err)
			select {
			case <-ctx.Done():
			case <-c.changed:
			case <-time.After(lookEvery):
			}
			_ = wait.For(ctx, max(settleFor, min(took, time.Second)))
		}
	})
}

// keeper is the memory of the replica that holds the lock. Losing it only delays things.
type keeper struct {
	*Catalog
	secrets   Secrets
	stages    sightings[sighting]
	pending   sightings[uint64] // idempotency keys, by their Variable's index
	starts    sightings[Start]
	vigils    sightings[vigil]
	collector *collector
	mover     *mover
	spread    spread
	newcomers map[string]*newcomer // by node id
	namespace string               // of its lock
	published map[string]Holdup    // by node id; nil until read
	proven    map[jobID]bool       // slots that were seen to work
	backoffs  map[kind]backoff
	safes     sync.Map             // tenant to *snapshot.Safe
	readied   map[string]time.Time // by tenant, when its safe was last prepared
	pins      pins
	swept     time.Time
	unremoved []row[Record] // ended in this round, with events that are yet to be published
	relisted  time.Time
	madeWay   time.Time // when a rolling pool last gave up a slot for want of room
}

func newKeeper(c *Catalog, secrets Secrets) *keeper {
	return &keeper{Catalog: c, secrets: secrets, collector: newCollector(c), mover: newMover(c), proven: map[jobID]bool{}, backoffs: map[kind]backoff{}, readied: map[string]time.Time{}}
}

type sighting struct {
	job   jobID
	stage stage
}

// sightings times how long things have stayed as they are, by this replica's own clock.
type sightings[K comparable] struct{ last, current map[K]time.Time }

// begin starts a round. What the round before did not see is forgotten.
func (s *sightings[K]) begin() { s.last, s.current = s.current, map[K]time.Time{} }

func (s *sightings[K]) age(key K) time.Duration {
	first := cmp.Or(s.current[key], s.last[key], time.Now())
	s.current[key] = first
	return time.Since(first)
}

func (k *keeper) age(sl *slot) time.Duration { return k.stages.age(sighting{sl.id, sl.stage}) }

// backoff holds back a pool whose slots fail.
type backoff struct {
	pause time.Duration
	until time.Time
}

func (k *keeper) round(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	// Each of these is written after the one that is read after it. So a key is never taken
	// for stale for want of its record, nor a record for want of its allocation.
	requests, err := k.readRecords(ctx)
	if err != nil {
		return err
	}
	records := k.records.all()
	s, err := k.surveys.get(ctx)
	if err != nil {
		return err
	}

	s = k.pinAll(ctx, s)
	k.stages.begin()
	k.noteFailures(ctx, s)
	k.measure(s)
	k.collector.noteWriters(s.roster)
	k.prepareSafes(ctx, s.roster)
	errs := []error{k.recoverStranded(ctx, s, records), k.drain(ctx, s, records), k.prepareNodes(ctx, s)}
	surplus, refills := k.plan(s)
	for _, sl := range surplus {
		// The slot may have been claimed since the survey, or be unknown to its node as yet.
		if err := k.withdraw(ctx, sl.id); !slices.Contains([]fault.Code{fault.Conflict, fault.NotFound, fault.SandboxNotFound}, fault.CodeOf(err)) {
			errs = append(errs, err)
		}
	}
	for p, count := range refills {
		errs = append(errs, k.refill(ctx, p, count))
	}
	return errors.Join(append(errs,
		k.purgeDead(ctx, s), k.destroyUnrecorded(ctx, s), k.stopStaleCopies(ctx, s),
		k.settleStarts(ctx, records), k.removeRecords(ctx, s, records), k.publish(ctx), k.takeChores(ctx),
		k.removeRequests(ctx, requests), k.sweepHeaderSets(ctx, s),
	)...)
}

// plan returns the unclaimed slots that no pool wants, and how many each pool lacks.
func (k *keeper) plan(s *survey) (surplus []*slot, refills map[*pool]int) {
	free := map[kind][]*slot{}
	waiting := map[string]bool{} // tenants with a create that waits for room
	for _, sl := range s.slots {
		if !sl.free() {
			continue
		}
		waiting[sl.tenant] = waiting[sl.tenant] || (sl.stage == stageUnplaced && sl.ordered())
		if outside, unwanted := k.outsidePool(sl); unwanted {
			surplus = append(surplus, sl)
		} else if !outside {
			free[sl.kind] = append(free[sl.kind], sl)
		}
	}
	k.spread.begin(free)
	wanted, refills := map[kind]int{}, map[*pool]int{}
	for _, p := range s.pools {
		wanted[p.kind] = p.warm
		k.keepOutgoing(p, free, wanted)
		lack := min(p.warm-len(free[p.kind]), maxRefills)
		if b, failing := k.backoffs[p.kind]; failing {
			// One at a time, until one works.
			trying := slices.ContainsFunc(free[p.kind], func(sl *slot) bool { return sl.stage != stageWarm })
			if lack = min(lack, 1); trying || time.Now().Before(b.until) {
				lack = 0
			}
		}
		if lack > 0 && !waiting[p.tenant] && !p.unresolved {
			refills[p] = lack
		}
	}
	for kind, slots := range free {
		sortByWorth(slots)
		keep := wanted[kind]
		for _, sl := range slots {
			switch {
			case sl.ordered() && k.age(sl) < k.graceFor(sl):
			case keep > 0:
				keep--
			case sl.stage != stageSilent:
				surplus = append(surplus, sl)
			}
		}
	}
	return surplus, refills
}

// graceFor is how long an ordered slot may stay at its stage before it counts as abandoned.
func (k *keeper) graceFor(sl *slot) time.Duration {
	if sl.claimable() {
		return lookEvery // its create asks the node several times a second
	}
	return orderGrace
}

func (k *keeper) refill(ctx context.Context, p *pool, count int) error {
	for range count {
		if err := k.addSlot(ctx, p); err != nil {
			k.backOff(p.kind)
			return err
		}
	}
	return nil
}

// noteFailures backs off the pools whose slots died before they were ready, and ends the
// backoff of those that have a new slot which works.
func (k *keeper) noteFailures(ctx context.Context, s *survey) {
	proven, failed := map[jobID]bool{}, map[kind]*slot{}
	for id, sl := range s.slots {
		works := sl.stage == stageWarm || sl.stage == stageClaimed
		if works && !k.proven[id] {
			delete(k.backoffs, sl.kind)
		}
		proven[id] = works || k.proven[id]
		if sl.stage == stageDead && !proven[id] && hasFailed(sl) {
			failed[sl.kind] = sl
		}
	}
	k.proven = proven
	for kind, sl := range failed {
		reason := "unknown"
		if alloc, err := k.allocOf(ctx, sl.id); err == nil && alloc != nil {
			reason = failureOf(alloc)
		}
		k.log.Error("a slot failed to start", "tenant", kind.tenant, "pool", kind.pool, "reason", reason, "pause", k.backOff(kind))
	}
	for kind := range k.backoffs {
		if p := s.pools[jobID{kind.tenant, kind.pool}]; p == nil || p.kind != kind {
			delete(k.backoffs, kind)
		}
	}
}

func (k *keeper) backOff(of kind) time.Duration {
	pause := min(max(2*k.backoffs[of].pause, firstBackoff), maxBackoff)
	k.backoffs[of] = backoff{pause, time.Now().Add(pause)}
	return pause
}

func hasFailed(sl *slot) bool {
	if sl.job.JobSummary != nil {
		for _, group := range sl.job.JobSummary.Summary {
			if group.Failed > 0 {
				return true
			}
		}
	}
	return false
}
