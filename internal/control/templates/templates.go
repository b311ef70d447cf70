// Package templates finds the build that a template's name or tag stands for.
package templates

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/control/pool"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/spec"
	"github.com/yurt-sandbox/yurt/internal/tagindex"
)

// Resolver finds the build that a template leads to. It is safe for concurrent use.
type Resolver struct {
	Nodes *cluster.Nodes
	Pools *pool.Pools
	Index *tagindex.Index
	Store *snapshot.Store

	resolved sync.Map // cluster.JobID of a tenant and a pool's template, to what that last led to
}

// Build returns the record of the ready build that NAME[:TAG] or a build's id stands for.
func (ts *Resolver) Build(ctx context.Context, tenant, template string) (_ snapshot.Record, shared bool, err error) {
	if ts.Store == nil {
		return snapshot.Record{}, false, snapshot.ErrNoStore
	}
	var found Resolved
	if found.Build, found.shared, err = ts.Index.Resolve(ctx, tenant, template); err != nil {
		return snapshot.Record{}, false, err
	}
	record, err := ts.ReadyRecord(ctx, tenant, template, found)
	return record, found.shared, err
}

// ReadyRecord returns the record of a build that the index has, after checking the record against the index.
func (ts *Resolver) ReadyRecord(ctx context.Context, tenant, template string, found Resolved) (snapshot.Record, error) {
	repo := ts.Store.Repository(tenant)
	if found.shared {
		repo = ts.Store.Shared()
	}
	record, exists, err := repo.Builds.Record(ctx, found.Build)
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

// ResolveWithin keeps a slow Nomad from holding up warm creates, and the leader.
const ResolveWithin = 3 * time.Second

// Resolved is a build, and where it is.
type Resolved struct {
	Build  string
	shared bool
}

// BuiltIn returns the templates that the nodes offer without any build.
func (ts *Resolver) BuiltIn(ctx context.Context) ([]string, error) {
	hosts, err := ts.Nodes.Hosts.Fresh(ctx)
	return cluster.Templates(hosts), err
}

// KnownBuiltIn reports, from memory, whether the template needs no build: a node offers it under a reserved name, it is "", or there is no store.
func (ts *Resolver) KnownBuiltIn(template string) bool {
	return ts.Store == nil || template == "" || template != spec.DockerTemplate && slices.Contains(cluster.Templates(ts.Nodes.Hosts.Cached()), template)
}

// HasPool reports, from memory, whether the tenant has a pool of the template, and of that name if one is given.
func (ts *Resolver) HasPool(tenant, name, template string) bool {
	for id, p := range ts.Pools.Current.Cached().Pools {
		if id.Tenant == tenant && p.Shape.Template == template && cmp.Or(name, id.Name) == id.Name {
			return true
		}
	}
	return false
}

// Resolve finds the build that a template leads to. While Nomad is away, a pool's template leads where it last did.
func (ts *Resolver) Resolve(ctx context.Context, tenant, template string) (found Resolved, err error) {
	ctx, cancel := context.WithTimeout(ctx, ResolveWithin)
	defer cancel()
	found.Build, found.shared, err = ts.Index.Resolve(ctx, tenant, template)
	switch key := (cluster.JobID{Tenant: tenant, Name: template}); {
	case err == nil && ts.HasPool(tenant, "", template):
		ts.resolved.Store(key, found)
	case err == nil || fault.CodeOf(err) == fault.TemplateNotFound:
		ts.resolved.Delete(key)
	default:
		if last, known := ts.LastResolved(tenant, template); known {
			return last, nil
		}
	}
	return found, err
}

// LastResolved returns, from memory, where Resolve last found a pool's template to lead.
func (ts *Resolver) LastResolved(tenant, template string) (_ Resolved, known bool) {
	last, _ := ts.resolved.Load(cluster.JobID{Tenant: tenant, Name: template})
	found, known := last.(Resolved)
	return found, known
}
