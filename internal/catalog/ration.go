package catalog

import (
	"context"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/yurt-sandbox/yurt/internal/wait"
)

const (
	lookupsPerSecond = 10
	lookupBurst      = 50
	// sharedPause comes before each shared refresh. It is far longer than announceAfter.
	sharedPause = 500 * time.Millisecond
	// relistCost is what a list of all records counts for, in lookups.
	relistCost = 10
)

// ration limits the calls to Nomad that anybody can cause, by naming a key or a sandbox that is not in memory.
// It refuses nobody, since a key made a moment ago looks just like a wrong one. Past the limit, requests
// wait for one refresh of the cache that they all share, and are then answered from memory.
type ration struct {
	lookups *rate.Limiter
	shared  latest[struct{}]
}

func newRation(refresh poller) *ration {
	r := &ration{lookups: rate.NewLimiter(lookupsPerSecond, lookupBurst)}
	r.shared.compute = func(ctx context.Context) (struct{}, error) {
		err := wait.For(ctx, sharedPause)
		if err == nil {
			_, err = refresh(ctx, 0)
		}
		return struct{}{}, err
	}
	return r
}

// take reports whether the caller may ask Nomad itself. If not, the cache has been refreshed since take was called.
func (r *ration) take(ctx context.Context, cost int) (mayAsk bool, _ error) {
	if r.lookups.AllowN(time.Now(), cost) {
		return true, nil
	}
	_, err := r.shared.get(ctx)
	return false, err
}

// pollSandboxes takes in the records that have changed, and the sandboxes of plain jobs, which have none.
func (c *Catalog) pollSandboxes(ctx context.Context, after uint64) (uint64, error) {
	index, err := c.records.poll(ctx, after)
	if err == nil {
		_, err = c.rosters.get(ctx)
	}
	return index, err
}

// Locate is Find for a request that has shown no key.
func (c *Catalog) Locate(ctx context.Context, id string) (Record, error) {
	remembered := func() bool {
		_, plain := c.rosters.cached().plain(id)
		return plain || len(c.records.cached(id)) > 0
	}
	if ValidID(id) && !remembered() {
		if mayAsk, err := c.idRation.take(ctx, 1); err != nil {
			return Record{}, err
		} else if !mayAsk && !remembered() {
			return Record{}, NotFound(id)
		}
	}
	return c.Find(ctx, id)
}

// RationPaused comes before traffic is sent to a sandbox. Nomad is asked about each request for a paused one,
// and its public ports need no key. Past the limit, this gives fault.SandboxPaused in Nomad's place.
func (c *Catalog) RationPaused(ctx context.Context, r Record) error {
	rests := func(r Record) bool {
		return r.State == Paused && !r.Lifecycle.WakeOnRequest && !r.starting() && !r.InTransit()
	}
	if !rests(r) {
		return nil
	}
	mayAsk, err := c.idRation.take(ctx, 1)
	if err == nil && !mayAsk && rests(c.recall(r)) {
		return ErrPaused(r.ID)
	}
	return err
}

// HasKeys reports whether a tenant has any API key. It is cheap enough for a name that a stranger gives.
func (c *Catalog) HasKeys(ctx context.Context, tenant string) (bool, error) {
	has := func() bool {
		return slices.ContainsFunc(c.keys.all(), func(r row[Key]) bool { return r.tenant == tenant })
	}
	if has() {
		return true, nil
	}
	_, err := c.keyRation.shared.get(ctx)
	return has(), err
}
