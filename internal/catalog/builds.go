package catalog

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/tagindex"
)

// startsPrefix holds a Variable for each build that is being started, since the store has no check-and-set.
const startsPrefix = "yurt/build-starts/"

// SharedShelf returns the operator's templates, or an error that says how to give the API a store.
func (c *Catalog) SharedShelf() (*snapshot.Shelf, error) {
	if c.store == nil {
		return nil, errNoStore
	}
	return c.store.Shared(), nil
}

// Resolve returns the record of the ready build that NAME[:TAG] or a build's id stands for.
func (c *Catalog) Resolve(ctx context.Context, tenant, template string) (_ snapshot.Record, shared bool, err error) {
	if c.store == nil {
		return snapshot.Record{}, false, errNoStore
	}
	var found stored
	if found.build, found.shared, err = c.Index.Resolve(ctx, tenant, template); err != nil {
		return snapshot.Record{}, false, err
	}
	record, err := c.readyRecord(ctx, tenant, template, found)
	return record, found.shared, err
}

// readyRecord returns the record of a build that the index has, once it has checked it against that.
func (c *Catalog) readyRecord(ctx context.Context, tenant, template string, found stored) (snapshot.Record, error) {
	shelf := c.store.Shelf(tenant)
	if found.shared {
		shelf = c.store.Shared()
	}
	record, exists, err := shelf.Record(ctx, found.build)
	switch {
	case err != nil:
	case !exists:
		err = snapshot.MissingBuild(found.build)
	// A tag moves just before the record says that its build is ready.
	case record.Status != snapshot.Ready && snapshot.IsBuild(template):
		err = fault.New(fault.TemplateNotFound, "there is no finished build %s; `yurt template list` shows the templates", found.build)
	default:
		err = c.Index.Of(tenant, found.shared).CheckRecord(ctx, record)
	}
	return record, err
}

// Workshop is where a build's sandboxes run.
type Workshop struct {
	Pool string
	// Revision changes with all of the pool that a step could notice.
	Revision string
	Shape    Shape
}

// Workshop returns the pool of that name, or with "" the tenant's default pool.
func (c *Catalog) Workshop(ctx context.Context, tenant, name string) (Workshop, error) {
	p, err := c.choose(ctx, Order{Tenant: tenant, Pool: name}, false)
	if err != nil {
		return Workshop{}, err
	}
	return Workshop{Pool: p.pool, Revision: p.revision, Shape: p.shape}, nil
}

// StartingBuild runs start while no other replica can for that build. It gives fault.Conflict if one does.
func (c *Catalog) StartingBuild(ctx context.Context, tenant, id string, start func() error) error {
	at := place{tenant, startsPrefix + id}
	index, err := save(ctx, c.nomad, at, 0, chore{Nonce: randomHex(8)})
	if errors.Is(err, errChanged) {
		return fault.New(fault.Conflict, "build %s is already being started", id)
	} else if err != nil {
		return err
	}
	defer func() {
		ctx, cancel := detach(ctx)
		defer cancel()
		if err := erase(ctx, c.nomad, at, index); err != nil {
			c.log.Warn("a build's start stays in Nomad", "build", id, "error", err)
		}
	}()
	return start()
}

// Use is a pool or a sandbox that has a build.
type Use struct {
	Tenant string
	// Pool or Sandbox is set.
	Pool, Sandbox string
	// Template is the reference that it was given, without the default tag.
	Template, Build string
	// Paused marks a sandbox that has no VM. Its snapshot has all that it needs.
	Paused bool
}

func (u Use) String() string {
	if u.Pool != "" {
		return fmt.Sprintf("pool %q", u.Pool)
	}
	return "sandbox " + u.Sandbox
}

// Uses returns those of all tenants, pools first. They are complete if every node has answered.
func (c *Catalog) Uses(ctx context.Context) (uses []Use, complete bool, _ error) {
	jobs, err := c.jobs.fresh(ctx)
	if err != nil {
		return nil, false, err
	}
	roster, err := c.catchUp(ctx)
	if err != nil {
		return nil, false, err
	}
	for id, p := range jobs.pools {
		if c.knownBuiltIn(p.shape.Template) {
			continue
		}
		if found, err := c.resolve(ctx, id.tenant, p.shape.Template); err == nil {
			uses = append(uses, Use{Tenant: id.tenant, Pool: id.name, Template: p.shape.Template, Build: found.build})
		} else if fault.CodeOf(err) != fault.TemplateNotFound {
			return nil, false, err
		}
	}
	for _, h := range roster.sandboxes {
		if h.Build != "" && (h.Pool == "" || stageOf(h.State) > stageWarm) {
			uses = append(uses, Use{Tenant: h.Tenant, Sandbox: h.ID, Template: shortReference(h.Template), Build: h.Build})
		}
	}
	for _, r := range c.records.all() {
		if paused := r.value.State == Paused; living(r) && r.value.Build != "" && (paused || !roster.answered[r.value.NodeID]) {
			uses = append(uses, Use{Tenant: r.tenant, Sandbox: r.name, Template: r.value.Template, Build: r.value.Build, Paused: paused})
		}
	}
	complete = true
	for id, h := range c.hosts.cached() {
		complete = complete && (roster.answered[id] || !h.up)
	}
	return uses, complete, nil
}

// expireBuilds ends the builds whose replicas have died, and deletes what builds have left and nobody uses.
func (c *collector) expireBuilds(ctx context.Context, tenants []string) error {
	uses, complete, err := c.Uses(ctx)
	if err != nil {
		return err
	}
	inUse := map[string]bool{}
	for _, use := range uses {
		inUse[use.Build] = true
	}
	shelves := map[tagindex.Scope]*snapshot.Shelf{c.Index.Of("", true): c.store.Shared()}
	for _, tenant := range tenants {
		// Lists leave out a namespace that the API's token may not read, and so its pools.
		if _, err := c.chores.read(ctx, tenant, collectChore); err == nil {
			shelves[c.Index.Of(tenant, false)] = c.store.Shelf(tenant)
		}
	}
	errs := []error{sweepTickets(ctx, c.nomad, time.Now())}
	for scope, shelf := range shelves {
		if errs = append(errs, c.endAbandoned(ctx, shelf)); complete {
			errs = append(errs, c.expireShelf(ctx, scope, shelf, time.Now(), inUse))
		}
	}
	return errors.Join(errs...)
}

// expireShelf adds the tagged builds to inUse, since the store's copy of a tag may lead elsewhere.
func (c *collector) expireShelf(ctx context.Context, scope tagindex.Scope, shelf *snapshot.Shelf, now time.Time, inUse map[string]bool) error {
	tags, err := scope.Tags(ctx, "")
	if err != nil {
		return err
	}
	for _, tag := range tags {
		inUse[tag.Build] = true
	}
	if err := c.of(shelf).Expire(ctx, now, inUse); err != nil {
		return err
	}
	return scope.Expire(ctx, shelf, now, inUse)
}

// endAbandoned deletes what a dead replica left in Vault and in Nomad. Readers see for themselves that its builds have failed.
func (c *collector) endAbandoned(ctx context.Context, shelf *snapshot.Shelf) error {
	records, err := c.of(shelf).Records(ctx, func(r snapshot.Record) bool { return r.Abandoned(time.Now()) || r.Ended() && r.Login != "" })
	for _, r := range records {
		var failure error
		if r.LoginSecret() != "" {
			failure = c.secrets.DeleteSecret(ctx, r.Tenant, r.Login)
		}
		if failure == nil || fault.CodeOf(failure) == fault.NotFound {
			_, failure = c.nomad.Variables().Delete(startsPrefix+r.ID, write(ctx, r.Tenant))
		}
		if r.Login = ""; !r.Ended() {
			r.Status = snapshot.Failed
		}
		if failure == nil {
			failure = shelf.PutRecord(ctx, r)
		}
		err = errors.Join(err, failure)
	}
	return err
}
