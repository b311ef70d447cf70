package catalog

import (
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

const (
	collectEvery = time.Minute
	// collectPause is the least time between two collections, however many sandboxes end.
	collectPause = time.Second

	choresPrefix = "yurt/chores/"
	collectChore = "collect"
)

// chore is a Variable by which any replica asks the keeper for a collection.
type chore struct {
	// Nonce makes each write a change.
	Nonce string `json:"nonce"`
}

// CollectSoon asks the keeper to free what a tenant has deleted. If it does not hear, that only takes longer.
func (c *Catalog) CollectSoon(ctx context.Context, tenant string) {
	r, err := c.chores.read(ctx, tenant, collectChore)
	if err == nil {
		r.value, r.err = &chore{Nonce: randomHex(8)}, nil
		_, err = c.chores.save(ctx, r)
	}
	if err != nil && !errors.Is(err, errChanged) {
		c.log.Warn("the keeper was not asked for a collection", "tenant", tenant, "error", err)
	}
}

func (k *keeper) takeChores(ctx context.Context) error {
	var errs []error
	for _, r := range k.chores.all() {
		if err := k.chores.erase(ctx, r); !errors.Is(err, errChanged) {
			errs = append(errs, err)
		}
		k.collector.soon(r.tenant)
		k.pins = pins{}
	}
	return errors.Join(errs...)
}

// collector thins snapshots and frees their data. It runs beside the keeper, since a store can be slow.
type collector struct {
	*Catalog
	secrets Secrets
	expired time.Time // when builds were last expired
	asked   chan struct{}
	shelves map[*snapshot.Shelf]*snapshot.Collector

	mu     sync.Mutex
	due    map[string]bool               // by tenant
	stored map[string]Stored             // by tenant
	busy   map[*snapshot.Shelf]time.Time // until when each may have been written to
}

func newCollector(c *Catalog) *collector {
	return &collector{
		Catalog: c, asked: make(chan struct{}, 1), shelves: map[*snapshot.Shelf]*snapshot.Collector{},
		due: map[string]bool{}, stored: map[string]Stored{}, busy: map[*snapshot.Shelf]time.Time{},
	}
}

func (c *collector) of(shelf *snapshot.Shelf) *snapshot.Collector {
	if c.shelves[shelf] == nil {
		c.shelves[shelf] = shelf.NewCollector()
	}
	return c.shelves[shelf]
}

// noteWriters counts as busy the tenants that run a sandbox. A warm slot saves nothing.
func (c *collector) noteWriters(r roster) {
	if c.store == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, h := range r.sandboxes {
		if h.Pool == "" || stageOf(h.State) > stageWarm {
			c.busy[c.store.Shelf(h.Tenant)] = time.Now().Add(collectEvery) // it may save once more before it is missed
		}
	}
}

// soon makes a tenant due.
func (c *collector) soon(tenant string) {
	if c.store == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.due[tenant] = true
	until := time.Now().Add(collectEvery)
	c.busy[c.store.Shelf(tenant)], c.busy[c.store.Shared()] = until, until // the tenant may be the operator's
	select {
	case c.asked <- struct{}{}:
	default:
	}
}

func (c *collector) run(ctx context.Context) {
	ticker := time.NewTicker(collectEvery)
	defer ticker.Stop()
	for {
		all := false
		select {
		case <-ctx.Done():
			return
		case <-c.asked:
		case <-ticker.C:
			all = true
		}
		began := time.Now()
		if err := c.round(ctx, all); err != nil && ctx.Err() == nil {
			c.log.Warn("collecting snapshots", "error", err)
		}
		_ = wait.For(ctx, max(collectPause, time.Since(began)))
	}
}

// round collects for the tenants that are due, or for all.
func (c *collector) round(ctx context.Context, all bool) error {
	c.mu.Lock()
	due, busy := maps.Clone(c.due), maps.Clone(c.busy)
	clear(c.due)
	c.mu.Unlock()

	tenants, err := c.store.Tenants(ctx)
	errs := []error{err}
	if shared := c.store.Shared(); all {
		// Only a node that is storing or fetching a build has a hold there, and not for long.
		_, err := c.of(shared).Collect(ctx, time.Now(), busy[shared], func(string) bool { return false })
		errs = append(errs, err)
	}
	for _, tenant := range tenants {
		shelf := c.store.Shelf(tenant)
		if due[tenant] {
			c.of(shelf).Ask()
		} else if !all {
			continue
		}
		freed, err := c.of(shelf).Collect(ctx, time.Now(), busy[shelf], c.mayRun(ctx, tenant))
		if errs = append(errs, err); freed.Snapshots+freed.Packs > 0 {
			c.log.Info("collected snapshots", "tenant", tenant, "snapshots", freed.Snapshots, "bytes", freed.Bytes)
		}
		if all {
			c.weigh(ctx, tenant)
		}
	}
	if all && time.Since(c.expired) > sweepEvery {
		errs, c.expired = append(errs, c.expireBuilds(ctx, tenants)), time.Now()
	}
	return errors.Join(errs...)
}

// mayRun returns the collector's test of whether an old hold's sandbox runs. It says yes whenever it cannot tell.
func (c *collector) mayRun(ctx context.Context, tenant string) func(id string) bool {
	census := sync.OnceValues(func() (roster, bool) { return c.census(ctx, tenant) })
	return func(id string) bool {
		if _, recorded := c.records.held(tenant, id); recorded {
			return true
		}
		roster, complete := census()
		_, runs := roster.sandboxes[id]
		_, recorded := c.records.held(tenant, id)
		return !complete || runs || recorded
	}
}

// census brings the records up to date, and returns what the nodes run. It reports whether the two show all of the tenant's sandboxes.
func (c *collector) census(ctx context.Context, tenant string) (_ roster, complete bool) {
	// Lists leave out, without an error, a namespace that the API's token may not read. A read is refused.
	if _, err := c.chores.read(ctx, tenant, collectChore); err != nil {
		return roster{}, false
	}
	allocs, err := c.allocs.fresh(ctx)
	if err != nil {
		return roster{}, false
	}
	r, err := c.catchUp(ctx)
	if err != nil {
		return roster{}, false
	}
	unheard, err := c.unheardTenants(ctx, allocs, r)
	return r, err == nil && !unheard[tenant]
}
