package pool

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/spec"
	"github.com/yurt-sandbox/yurt/internal/tagindex"
)

// Templates finds the build that a template leads to. It is safe for concurrent use.
type Templates struct {
	Nodes *cluster.Nodes
	Pools *Pools
	Index *tagindex.Index
	Store *snapshot.Store

	resolved sync.Map // cluster.JobID of a tenant and a pool's template, to what that last led to
}

// Build returns the record of the ready build that NAME[:TAG] or a build's id stands for.
func (ts *Templates) Build(ctx context.Context, tenant, template string) (_ snapshot.Record, shared bool, err error) {
	if ts.Store == nil {
		return snapshot.Record{}, false, snapshot.ErrNoStore
	}
	var found Resolved
	if found.Build, found.shared, err = ts.Index.Resolve(ctx, tenant, template); err != nil {
		return snapshot.Record{}, false, err
	}
	record, err := ts.readyRecord(ctx, tenant, template, found)
	return record, found.shared, err
}

// readyRecord returns the record of a build that the index has, after checking the record against the index.
func (ts *Templates) readyRecord(ctx context.Context, tenant, template string, found Resolved) (snapshot.Record, error) {
	shelf := ts.Store.Repository(tenant)
	if found.shared {
		shelf = ts.Store.Shared()
	}
	record, exists, err := shelf.Builds.Record(ctx, found.Build)
	switch {
	case err != nil:
	case !exists:
		err = snapshot.MissingBuild(found.Build)
	// A tag moves just before the record says that its build is ready.
	case record.Status != snapshot.Ready && snapshot.IsBuild(template):
		err = fault.New(fault.TemplateNotFound, "there is no finished build %s; `yurt template list` shows the templates", found.Build)
	default:
		err = ts.Index.Of(tenant, found.shared).CheckRecord(ctx, record)
	}
	return record, err
}

// resolveWithin keeps a slow Nomad from holding up warm creates, and the leader.
const resolveWithin = 3 * time.Second

// Resolved is a build, and where it is.
type Resolved struct {
	Build  string
	shared bool
}

// BuiltIn returns the templates that the nodes offer without any build.
func (ts *Templates) BuiltIn(ctx context.Context) ([]string, error) {
	hosts, err := ts.Nodes.Hosts.Fresh(ctx)
	return cluster.Templates(hosts), err
}

// KnownBuiltIn reports, from memory, whether the template needs no build: a node offers it, it is "", or there is no store.
func (ts *Templates) KnownBuiltIn(template string) bool {
	return ts.Store == nil || template == "" || slices.Contains(cluster.Templates(ts.Nodes.Hosts.Cached()), template)
}

// hasPool reports, from memory, whether the tenant has a pool of the template, and of that name if one is given.
func (ts *Templates) hasPool(tenant, name, template string) bool {
	for id, p := range ts.Pools.Current.Cached().Pools {
		if id.Tenant == tenant && p.Shape.Template == template && cmp.Or(name, id.Name) == id.Name {
			return true
		}
	}
	return false
}

// Resolve finds the build that a template leads to. While Nomad is away, a pool's template leads where it last did.
func (ts *Templates) Resolve(ctx context.Context, tenant, template string) (found Resolved, err error) {
	ctx, cancel := context.WithTimeout(ctx, resolveWithin)
	defer cancel()
	found.Build, found.shared, err = ts.Index.Resolve(ctx, tenant, template)
	switch key := (cluster.JobID{Tenant: tenant, Name: template}); {
	case err == nil && ts.hasPool(tenant, "", template):
		ts.resolved.Store(key, found)
	case err == nil || fault.CodeOf(err) == fault.TemplateNotFound:
		ts.resolved.Delete(key)
	default:
		if last, known := ts.resolved.Load(key); known {
			return last.(Resolved), nil
		}
	}
	return found, err
}

// locate finds the build that an order's template stands for. Where no pool has that template, the build gives the default size.
func (ts *Templates) locate(ctx context.Context, o Order) (Order, error) {
	o.Shape.Template = snapshot.ShortReference(o.Shape.Template)
	if o.From != nil || o.Build != "" || ts.KnownBuiltIn(o.Shape.Template) {
		return o, nil
	}
	found, err := ts.Resolve(ctx, o.Tenant, o.Shape.Template)
	if fault.CodeOf(err) == fault.TemplateNotFound {
		builtIn, unknown := ts.BuiltIn(ctx)
		if unknown != nil || len(builtIn) == 0 || slices.Contains(builtIn, o.Shape.Template) {
			return o, unknown
		}
		err = fault.New(fault.TemplateNotFound, "%v (built in are %s)", err, fault.List(builtIn))
	}
	if o.latest = found; err != nil || ts.hasPool(o.Tenant, o.Pool, o.Shape.Template) {
		return o, err
	}
	record, err := ts.readyRecord(ctx, o.Tenant, o.Shape.Template, found)
	if snapshot.IsBuild(o.Shape.Template) {
		o.Shape.Template, o.Build = record.Template, found.Build
	}
	o.Shape = o.Shape.Or(spec.Shape{VCPUs: record.VCPUs, MemoryMiB: record.MemoryMiB, DiskMiB: record.DiskMiB})
	return o, err
}

// pinFor pins the pool that was chosen for an order to the build that the order is to run.
func (ts *Templates) pinFor(ctx context.Context, p *Pool, o Order) (_ *Pool, err error) {
	found := o.latest
	switch {
	case o.Build != "" && p.Custom:
		return p.ofBuild(o.Build), nil
	case ts.KnownBuiltIn(p.Shape.Template):
		return p, nil
	case found.Build == "" || o.Build != "":
		found, err = ts.Resolve(ctx, o.Tenant, p.Shape.Template)
	}
	switch {
	case o.Build != "" && o.Build != found.Build:
		// Use a copy: claimOutgoing would take one of the pool's own slots with this build for a leftover of a roll.
		return p.copyIn(p.Shape).ofBuild(o.Build), nil
	case fault.CodeOf(err) == fault.TemplateNotFound:
		return p, nil // the node has the last word on its own templates
	case err != nil:
		return nil, err
	}
	return p.ofBuild(found.Build).serve(spec.Shape{})
}
