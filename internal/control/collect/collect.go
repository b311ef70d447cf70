// Package collect frees the store of what nobody needs: it thins snapshots, and deletes those whose retention is over and the builds that nothing uses.
package collect

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"net/http"
	"sync"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/control/build"
	"github.com/yurt-sandbox/yurt/internal/control/chores"
	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/control/events"
	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/control/pool"
	"github.com/yurt-sandbox/yurt/internal/control/records"
	"github.com/yurt-sandbox/yurt/internal/control/tracker"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/tagindex"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

const (
	collectEvery = time.Minute
	expireEvery  = 10 * time.Minute
	// collectPause is the least time between two collections, however many sandboxes end.
	collectPause = time.Second
)

// Collector runs beside the leader's rounds, since a store can be slow.
type Collector struct {
	Nomad   *nomad.Client
	Records *records.Mirror
	Tracker *tracker.Tracker
	Jobs    *cluster.Jobs
	Pools   *pool.Pools
	Builds  *build.Service
	Ledgers *events.Ledgers
	Chores  *chores.Chores
	Index   *tagindex.Index
	Store   *snapshot.Store
	Log     *slog.Logger
	Vault   interface {
		DeleteSecret(ctx context.Context, tenant, name string) error
	}

	expired    time.Time // when builds were last expired
	asked      chan struct{}
	collectors map[*snapshot.Repository]*snapshot.Collector

	mu     sync.Mutex
	due    map[string]bool                    // by tenant
	stored map[string]events.Stored           // by tenant
	busy   map[*snapshot.Repository]time.Time // until when each may have been written to
}

// New completes a Collector whose exported fields are set.
func New(c *Collector) *Collector {
	c.asked, c.collectors = make(chan struct{}, 1), map[*snapshot.Repository]*snapshot.Collector{}
	c.due, c.stored, c.busy = map[string]bool{}, map[string]events.Stored{}, map[*snapshot.Repository]time.Time{}
	return c
}

// Due reports whether the next round collects for the tenant.
func (c *Collector) Due(tenant string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.due[tenant]
}

func (c *Collector) of(repo *snapshot.Repository) *snapshot.Collector {
	if c.collectors[repo] == nil {
		c.collectors[repo] = repo.NewCollector()
	}
	return c.collectors[repo]
}

// NoteWriters counts as busy the tenants that run a sandbox. A warm slot saves nothing.
func (c *Collector) NoteWriters(r cluster.Inventory) {
	if c.Store == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, vm := range r.Sandboxes {
		if vm.Pool == "" || cluster.StageOf(vm.State) > cluster.StageWarm {
			c.busy[c.Store.Repository(vm.Tenant)] = time.Now().Add(collectEvery) // a sandbox may save once more after its last sighting
		}
	}
}

// Soon has the tenant's repository collected without waiting for collectEvery. It does not block.
func (c *Collector) Soon(tenant string) {
	if c.Store == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.due[tenant] = true
	until := time.Now().Add(collectEvery)
	c.busy[c.Store.Repository(tenant)], c.busy[c.Store.Shared()] = until, until // the tenant may be the operator's
	wait.TrySend(c.asked, struct{}{})
}

// Run collects until ctx ends.
func (c *Collector) Run(ctx context.Context) {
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
		if err := c.Round(ctx, all); err != nil && ctx.Err() == nil {
			c.Log.Warn("collecting snapshots", "error", err)
		}
		_ = wait.For(ctx, max(collectPause, time.Since(began)))
	}
}

// Round collects for the tenants that are due, or for all.
func (c *Collector) Round(ctx context.Context, all bool) error {
	c.mu.Lock()
	due, busy := maps.Clone(c.due), maps.Clone(c.busy)
	clear(c.due)
	c.mu.Unlock()

	tenants, err := c.Store.Tenants(ctx)
	errs := []error{err}
	if shared := c.Store.Shared(); all {
		// Only a node that is storing or fetching a build has a hold there, and not for long.
		_, err := c.of(shared).Collect(ctx, time.Now(), busy[shared], func(string) bool { return false })
		errs = append(errs, err)
	}
	for _, tenant := range tenants {
		repo := c.Store.Repository(tenant)
		if due[tenant] {
			c.of(repo).Ask()
		} else if !all {
			continue
		}
		freed, err := c.of(repo).Collect(ctx, time.Now(), busy[repo], c.MayRun(ctx, tenant))
		if errs = append(errs, err); freed.Snapshots+freed.Packs > 0 {
			c.Log.Info("collected snapshots", "tenant", tenant, "snapshots", freed.Snapshots, "bytes", freed.Bytes)
		}
		if all {
			c.measure(ctx, tenant)
		}
	}
	if all && time.Since(c.expired) > expireEvery {
		errs, c.expired = append(errs, c.expireBuilds(ctx, tenants)), time.Now()
	}
	return errors.Join(errs...)
}

// MayRun returns the test by which snapshot.Collector asks whether a sandbox with an old hold may still run. The test says yes
// whenever it cannot tell.
func (c *Collector) MayRun(ctx context.Context, tenant string) func(id string) bool {
	takeOnce := sync.OnceValues(func() (cluster.Inventory, bool) { return c.takeInventory(ctx, tenant) })
	return func(id string) bool {
		if _, recorded := c.Records.Get(tenant, id); recorded {
			return true
		}
		inventory, complete := takeOnce()
		_, runs := inventory.Sandboxes[id]
		_, recorded := c.Records.Get(tenant, id)
		return !complete || runs || recorded
	}
}

// takeInventory brings the records up to date, and returns what the nodes run. It reports whether the two show all of the tenant's sandboxes.
func (c *Collector) takeInventory(ctx context.Context, tenant string) (_ cluster.Inventory, complete bool) {
	// A list silently leaves out a namespace that the API's token may not read, whereas a read fails. So try a read first.
	if _, err := c.Chores.Table.Read(ctx, tenant, chores.Name); err != nil {
		return cluster.Inventory{}, false
	}
	allocs, err := c.Jobs.Allocs.Fresh(ctx)
	if err != nil {
		return cluster.Inventory{}, false
	}
	r, err := c.Tracker.CatchUp(ctx)
	if err != nil {
		return cluster.Inventory{}, false
	}
	unheard, err := c.Pools.UnheardTenants(ctx, allocs, r)
	return r, err == nil && !unheard[tenant]
}

// measure notes what a tenant stores, for the leader's next round.
func (c *Collector) measure(ctx context.Context, tenant string) {
	bytes, at := c.of(c.Store.Repository(tenant)).Size()
	// The store may have tenants that this installation does not serve.
	if _, err := c.Ledgers.Read(ctx, tenant); at.IsZero() || nomadcall.Status(err) == http.StatusForbidden {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stored[tenant] = events.Stored{Bytes: bytes, At: at.UTC()}
}

// Sizes returns what each tenant stored when that was last measured.
func (c *Collector) Sizes() map[string]events.Stored {
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.Clone(c.stored)
}

// expireBuilds ends the builds whose replicas have died, and deletes what builds have left and nobody uses.
func (c *Collector) expireBuilds(ctx context.Context, tenants []string) error {
	uses, complete, err := c.Builds.Uses(ctx)
	if err != nil {
		return err
	}
	inUse := map[string]bool{}
	for _, use := range uses {
		inUse[use.Build] = true
	}
	errs := []error{build.SweepTickets(ctx, c.Nomad, time.Now())}
	expire := func(scope tagindex.Scope, repo *snapshot.Repository) {
		if errs = append(errs, c.EndAbandoned(ctx, repo)); complete {
			errs = append(errs, c.ExpireRepo(ctx, scope, repo, time.Now(), inUse))
		}
	}
	expire(c.Index.Of("", true), c.Store.Shared())
	for _, tenant := range tenants {
		// Lists leave out a namespace that the API's token may not read, and so its pools.
		if _, err := c.Chores.Table.Read(ctx, tenant, chores.Name); err == nil {
			expire(c.Index.Of(tenant, false), c.Store.Repository(tenant))
		}
	}
	return errors.Join(errs...)
}

// ExpireRepo deletes a repository's unused builds. It first adds to inUse the builds that scope has tagged, since the store's copy
// of a tag may lead to another build.
func (c *Collector) ExpireRepo(ctx context.Context, scope tagindex.Scope, repo *snapshot.Repository, now time.Time, inUse map[string]bool) error {
	tags, err := scope.Tags(ctx, "")
	if err != nil {
		return err
	}
	for _, tag := range tags {
		inUse[tag.Build] = true
	}
	if err := c.of(repo).Expire(ctx, now, inUse); err != nil {
		return err
	}
	return scope.Expire(ctx, repo, now, inUse)
}

// EndAbandoned marks the builds of dead replicas as failed, and deletes their registry logins and start locks. There is no
// hurry, since readers already report an abandoned build as failed.
func (c *Collector) EndAbandoned(ctx context.Context, repo *snapshot.Repository) error {
	records, err := c.of(repo).Records(ctx, func(r snapshot.Record) bool { return r.Abandoned(time.Now()) || r.Ended() && r.Login != "" })
	for _, r := range records {
		var failure error
		if r.LoginSecret() != "" {
			failure = c.Vault.DeleteSecret(ctx, r.Tenant, r.Login)
		}
		if failure == nil || fault.CodeOf(failure) == fault.NotFound {
			_, failure = c.Nomad.Variables().Delete(build.StartsPrefix+r.ID, nomadcall.Write(ctx, r.Tenant))
		}
		if r.Login = ""; !r.Ended() {
			r.Status = snapshot.Failed
		}
		if failure == nil {
			failure = repo.Builds.PutRecord(ctx, r)
		}
		err = errors.Join(err, failure)
	}
	return err
}
