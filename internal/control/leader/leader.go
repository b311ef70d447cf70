// Package leader does the work that belongs to no request. One replica at a time does it, the one that holds a lock in Nomad.
// Metrics and logs call that replica the keeper. Leader.Round lists the reconcilers, in the order in which they run.
package leader

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/yurt-sandbox/yurt/internal/control/chores"
	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/control/collect"
	"github.com/yurt-sandbox/yurt/internal/control/drain"
	"github.com/yurt-sandbox/yurt/internal/control/events"
	"github.com/yurt-sandbox/yurt/internal/control/idempotency"
	"github.com/yurt-sandbox/yurt/internal/control/nomadvar"
	"github.com/yurt-sandbox/yurt/internal/control/pool"
	"github.com/yurt-sandbox/yurt/internal/control/poolstatus"
	"github.com/yurt-sandbox/yurt/internal/control/records"
	"github.com/yurt-sandbox/yurt/internal/control/recovery"
	"github.com/yurt-sandbox/yurt/internal/control/refill"
	"github.com/yurt-sandbox/yurt/internal/telemetry"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

// restPerSlot spaces the rounds out as they grow costly. From 20,000 slots on they go by the clock, whatever has changed.
const restPerSlot = 250 * time.Microsecond

// Leader is one term of a replica that holds the lock. Losing what it remembers only delays things.
type Leader struct {
	Records     *records.Mirror
	Nodes       *cluster.Nodes
	Pools       *pool.Pools
	Idempotency *idempotency.Keys
	Chores      *chores.Chores
	Log         *slog.Logger

	Refiller  *refill.Refiller
	Monitor   *poolstatus.Monitor
	Mover     *drain.Mover
	Recovery  *recovery.Reconciler
	Sweeper   *Sweeper
	Reaper    *Reaper
	Publisher *events.Publisher
	Collector *collect.Collector

	relisted time.Time
}

// Run does a round whenever changed has a value, and every few seconds, until ctx ends.
func (l *Leader) Run(ctx context.Context, changed <-chan struct{}) {
	leaderLevel.Replace(func(add telemetry.Add) { add(1) })
	defer clearLevels()
	defer l.Mover.Close()
	var beside sync.WaitGroup
	defer beside.Wait()
	beside.Go(func() { l.Refiller.Filler.Run(ctx) })
	beside.Go(func() { l.Monitor.MeasureRoom(ctx) })
	beside.Go(func() { (&cluster.Peers{Nodes: l.Nodes}).Run(ctx) })
	if l.Collector.Store != nil {
		beside.Go(func() { l.Collector.Run(ctx) })
	}
	journals := &refill.JournalWatch{Records: l.Records, Log: l.Log}
	for ctx.Err() == nil {
		began := time.Now()
		err := l.Round(ctx)
		if err != nil && ctx.Err() == nil {
			l.Log.Warn("keeping the pools", "error", err)
		}
		took := time.Since(began)
		roundSeconds.WithLabelValues(telemetry.Outcome(err)).Observe(took.Seconds())
		journals.Follow(ctx, l.Pools.Current.Cached().Pools)
		rest := min(time.Duration(l.Pools.Size())*restPerSlot, refill.LookEvery)
		_ = wait.For(ctx, rest)
		select {
		case <-ctx.Done():
		case <-changed:
		case <-time.After(refill.LookEvery - rest):
		}
		_ = wait.For(ctx, max(refill.SettleFor, min(took, time.Second)))
		_ = l.Refiller.Filler.AwaitLull(ctx)
	}
}

// TakeChores consumes the chores that replicas leave when a tenant deletes or retags something. Each makes its tenant due for
// collection, and has the pools resolve their tags again.
func (l *Leader) TakeChores(ctx context.Context) error {
	var errs []error
	for _, r := range l.Chores.Table.All() {
		errs = append(errs, nomadvar.IgnoreChanged(l.Chores.Table.Erase(ctx, r)))
		l.Collector.Soon(r.Tenant)
		l.Refiller.ForgetTags()
	}
	return errors.Join(errs...)
}

// Round looks at the cluster once, and has each reconciler mend what it finds.
func (l *Leader) Round(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	// A create gets its allocation, then writes its record, and last completes its idempotency key. The round reads them in the
	// opposite order: keys, records, allocations. So a create that runs meanwhile cannot show a completed key without its
	// record, or a record without its allocation, either of which would be removed as stale.
	requests, err := l.ReadRecords(ctx)
	if err != nil {
		return err
	}
	rows := l.Records.All()
	s, err := l.Pools.Overview.Get(ctx)
	if err != nil {
		return err
	}

	s = l.Refiller.Begin(ctx, s)
	l.measure(s)
	l.Collector.NoteWriters(s.Inventory)
	l.Reaper.PrepareSafes(ctx, s.Inventory)
	return errors.Join(
		l.Recovery.Round(ctx, s, rows),
		l.Mover.Round(ctx, s, rows),
		l.Refiller.Resize(ctx, s),
		l.Sweeper.purgeDead(ctx, s),
		l.Sweeper.StopUnrecorded(ctx, s),
		l.Sweeper.StopStaleCopies(ctx, s),
		l.Sweeper.settleStarts(ctx, rows),
		l.Reaper.RemoveRecords(ctx, s, rows),
		l.Publisher.Publish(ctx),
		l.Reaper.removePublished(ctx),
		l.TakeChores(ctx),
		l.Sweeper.removeRequests(ctx, requests),
		l.Sweeper.sweepHeaderSets(ctx, s),
	)
}

// Vault is what the leader needs of Vault: the values of sandboxes' header rules, the logins of builds,
// and the key that seals the metadata of ended sandboxes.
type Vault interface {
	TokenKey(ctx context.Context, tenant string) ([]byte, error)
	DeleteSecret(ctx context.Context, tenant, name string) error
	DeleteHeaderSet(ctx context.Context, tenant, id string) error
	HeaderSetsBefore(ctx context.Context, tenant string, before time.Time) ([]string, error)
}

// ReadRecords catches up with the records. When a full list of them is due, it first lists the idempotency keys
// and returns those, since only a full list shows that a key has no record.
func (l *Leader) ReadRecords(ctx context.Context) ([]nomadvar.Row[idempotency.Request], error) {
	if !l.Records.RelistDue(l.relisted) {
		_, err := l.Records.Poll(ctx, 0)
		return nil, err
	}
	if _, err := l.Idempotency.Table.Poll(ctx, 0); err != nil {
		return nil, err
	}
	requests := l.Idempotency.Table.All()
	if _, err := l.Records.Relists.Get(ctx); err != nil {
		return nil, err
	}
	l.relisted = time.Now()
	return requests, nil
}

var (
	leaderLevel  = telemetry.API.Levels("yurt_keeper", "1 on the replica that is the keeper.")
	roundSeconds = telemetry.API.Seconds("yurt_keeper_round_seconds", "Time that the keeper's rounds took, by outcome: ok or a fault's code.", "outcome")
	nodeLevels   = telemetry.API.Levels("yurt_nodes", "Nodes with an endpoint, by state: up, silent (up, but it does not answer) or down.", "state")
	recordLevels = telemetry.API.Levels("yurt_sandboxes", "Sandboxes that have a record, by state.", "tenant", "state")
	slotLevels   = telemetry.API.Levels("yurt_pool_slots", "A pool's slots, by stage. Claimed ones are its running sandboxes.", "tenant", "pool", "stage")
	wantedLevels = telemetry.API.Levels("yurt_pool_wanted_slots", "How many slots a pool is to keep warm.", "tenant", "pool")
	brokenLevels = telemetry.API.Levels("yurt_pool_failing", "1 if a pool's job cannot serve, or its slots fail to start.", "tenant", "pool")
)

var stageNames = map[cluster.Stage]string{
	cluster.StageUnplaced: "unplaced", cluster.StageSilent: "silent", cluster.StageStarting: "preparing", cluster.StagePreparing: "preparing", cluster.StageWarm: "warm",
	cluster.StageClaiming: "claimed", cluster.StageClaimed: "claimed", cluster.StageEnding: "ending", cluster.StageStranded: "stranded", cluster.StageDead: "ending",
}

// clearLevels clears the gauges that only the leader reports.
func clearLevels() {
	for _, levels := range []*telemetry.Levels{leaderLevel, nodeLevels, recordLevels, slotLevels, wantedLevels, brokenLevels} {
		levels.Clear()
	}
}

// measure publishes what a round has seen. Counting is left to a scrape, which comes far less often than a round.
func (l *Leader) measure(s *pool.Overview) {
	nodeLevels.Follow(func(add telemetry.Add) {
		for _, state := range []string{"up", "silent", "down"} {
			add(0, state)
		}
		for id, h := range l.Nodes.Hosts.Cached() {
			switch {
			case !h.Up:
				add(1, "down")
			case l.Nodes.Silent(id):
				add(1, "silent")
			default:
				add(1, "up")
			}
		}
	})
	recordLevels.Follow(func(add telemetry.Add) {
		for _, r := range l.Records.Unreadable() {
			add(1, r.Tenant, "unreadable")
		}
		for _, r := range l.Records.All() {
			add(1, r.Tenant, string(cmp.Or(r.Value.State(), "running")))
		}
	})
	slotLevels.Follow(func(add telemetry.Add) {
		for _, p := range s.Pools {
			add(0, p.Tenant, p.PoolName, stageNames[cluster.StageWarm])
		}
		for _, sl := range s.Slots {
			add(1, sl.Tenant, sl.PoolName, stageNames[sl.Stage])
		}
	})
	wantedLevels.Follow(func(add telemetry.Add) {
		for _, p := range s.Pools {
			add(float64(p.Warm), p.Tenant, p.PoolName)
		}
	})
	brokenLevels.Replace(func(add telemetry.Add) {
		for _, p := range s.Pools {
			add(telemetry.Bool(l.Refiller.Failing(p) || p.Problem != ""), p.Tenant, p.PoolName)
		}
	})
}
