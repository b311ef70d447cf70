package refill

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/control/pool"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

const (
	// SettleFor lets the create that woke the leader answer first, and gathers others with it.
	SettleFor = 100 * time.Millisecond
	// burstFor is how long a burst of creates may put the refill off.
	burstFor = time.Second
	// placeWithin bounds how long one pass waits to learn where its slots went.
	placeWithin = 3 * time.Second
	// trustFor is how long refills go on from the last round's count, while later rounds fail.
	trustFor = 5 * time.Minute
)

// Filler makes the pools' slots. It replaces each claimed one as soon as a record names it, so a refill
// waits for no round, and costs the same in a cluster of any size. It is safe for concurrent use.
type Filler struct {
	Nodes *cluster.Nodes
	Jobs  *cluster.Jobs
	Pools *pool.Pools
	Log   *slog.Logger

	wake chan struct{}

	// turn guards the next three. It is held while slots are made, so that a round counts none twice and misses none.
	turn    *semaphore.Weighted
	stocks  map[cluster.JobID]*stock // by pool
	nodes   nodeCensus
	counted time.Time

	mu sync.Mutex
	// claims has when each was heard of, until an overview is known to show it. unseen are those that are yet to be taken out of stocks.
	claims map[pool.Claim]time.Time
	unseen []pool.Claim
	// A burst is claims that follow each other within SettleFor.
	burstBegan, lastClaim time.Time
}

// NewFiller completes a Filler whose exported fields are set.
func NewFiller(f *Filler) *Filler {
	f.wake, f.turn, f.claims = make(chan struct{}, 1), semaphore.NewWeighted(1), map[pool.Claim]time.Time{}
	return f
}

// Run replaces claimed slots until ctx ends.
func (f *Filler) Run(ctx context.Context) {
	defer f.Pools.OnClaim(f.noteClaim)()
	for wait.Until(ctx, f.wake) == nil && wait.For(ctx, SettleFor) == nil && f.AwaitLull(ctx) == nil {
		if err := f.replaceClaimed(ctx); err != nil && ctx.Err() == nil {
			f.Log.Warn("refilling a pool", "error", err)
		}
	}
}

func (f *Filler) noteClaim(c pool.Claim) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.claims[c], f.unseen = time.Now(), append(f.unseen, c)
	if time.Since(f.lastClaim) > SettleFor {
		f.burstBegan = time.Now()
	}
	f.lastClaim = time.Now()
	wait.TrySend(f.wake, struct{}{})
}

// AwaitLull waits for a burst of creates to end, since a new slot costs Nomad far more than a create does.
// Creates that keep coming are no burst: after burstFor it waits no more.
func (f *Filler) AwaitLull(ctx context.Context) error {
	for {
		f.mu.Lock()
		left := min(SettleFor-time.Since(f.lastClaim), burstFor-time.Since(f.burstBegan))
		f.mu.Unlock()
		if left <= 0 {
			return nil
		} else if err := wait.For(ctx, left); err != nil {
			return err
		}
	}
}

func (f *Filler) replaceClaimed(ctx context.Context) error {
	if err := f.turn.Acquire(ctx, 1); err != nil {
		return err
	}
	defer f.turn.Release(1)
	f.mu.Lock()
	claims := f.unseen
	f.unseen = nil
	if time.Since(f.counted) > trustFor {
		f.stocks = nil
		maps.DeleteFunc(f.claims, func(_ pool.Claim, at time.Time) bool { return time.Since(at) > trustFor })
	}
	f.mu.Unlock()
	drawnOn := map[cluster.JobID]*stock{}
	for _, c := range claims {
		if st := f.stocks[c.Pool]; st != nil {
			delete(st.slots, c.Job)
			drawnOn[c.Pool] = st
		}
	}
	_, err := f.fill(ctx, drawnOn)
	return err
}

// order is what a round has decided for one pool.
type order struct {
	pool *pool.Pool
	free []*pool.Slot
	// growth is how many slots the pool may gain before the next round. A pool that is held gets none, even for a claim.
	growth int
	held   bool
}

// restock takes over from a round, and makes the slots that are lacking. It returns the kinds for which that failed.
func (f *Filler) restock(ctx context.Context, s *pool.Overview, orders []order, nodes nodeCensus) (failed []pool.Kind, _ error) {
	if err := f.turn.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer f.turn.Release(1)
	f.count(s, orders)
	f.nodes = nodes
	return f.fill(ctx, f.stocks)
}

// count joins an overview with what has been claimed and made since it began. The caller has the turn.
func (f *Filler) count(s *pool.Overview, orders []order) {
	stocks := map[cluster.JobID]*stock{}
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, o := range orders {
		id := cluster.JobID{Tenant: o.pool.Tenant, Name: o.pool.PoolName}
		st := newStock(o.pool, s, o.free, f.stocks[id])
		maps.DeleteFunc(st.slots, func(job string, _ stocked) bool { return !f.claims[pool.Claim{Pool: id, Job: job}].IsZero() })
		if stocks[id] = st; !o.held {
			st.size = min(o.pool.Warm, len(st.slots)+o.growth)
		}
	}
	maps.DeleteFunc(f.claims, func(_ pool.Claim, at time.Time) bool { return at.Before(s.Began) })
	f.stocks, f.counted = stocks, time.Now()
}

// fill brings stocks up to their size. A pool for which that fails gets no more until the next round. The caller has the turn.
func (f *Filler) fill(ctx context.Context, stocks map[cluster.JobID]*stock) (failed []pool.Kind, _ error) {
	placing, cancel := context.WithTimeout(ctx, placeWithin)
	defer cancel()
	var errs []error
	for _, st := range cluster.ByJob(stocks) {
		for st.lack() > 0 {
			if err := f.addSlot(ctx, placing, st); err != nil {
				st.size, failed, errs = 0, append(failed, st.pool.Kind), append(errs, err)
			}
		}
	}
	return failed, errors.Join(errs...)
}

// addSlot makes one slot, on a node that has few of the pool's. It waits to learn which until placing ends.
func (f *Filler) addSlot(ctx, placing context.Context, st *stock) error {
	if err := ctx.Err(); err != nil { // MakeSlot goes on regardless
		return err
	}
	crowded := st.crowded(f.Nodes.Hosts.Cached(), f.nodes)
	id, evalID, err := f.Pools.MakeSlot(ctx, st.pool.Avoiding(slices.Concat(f.nodes.unready, crowded)), "")
	if err != nil {
		return err
	}
	slot := stocked{made: time.Now()}
	if f.nodes.open > 1 {
		slot.nodeID, _ = f.Jobs.WhereIs(placing, id, evalID) // at worst, the next slot goes to the same node
	}
	if slices.Contains(crowded, slot.nodeID) {
		st.floor = floor{st.countByNode()[slot.nodeID], time.Now().Add(floorFor)}
	}
	st.slots[id.Name] = slot
	return nil
}
