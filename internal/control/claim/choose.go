package claim

import (
	"cmp"
	"context"
	"slices"

	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/control/pool"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/interpreter"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/spec"
)

// Choose returns the pool that serves an order. It believes the cache only when that has a pool
// which fits exactly, so a pool that was registered a moment ago is found.
func (c *Claimer) Choose(ctx context.Context, o Order, trustCache bool) (*pool.Pool, error) {
	if trustCache {
		if p, err := ChoosePool(c.Pools.Current.Cached(), nil, o); err == nil && !p.Custom && (o.Home == "" || o.Home == p.PoolName) {
			return p, nil
		}
	}
	jobs, err := c.Pools.Current.Fresh(ctx)
	if err != nil {
		return nil, err
	}
	hosts, err := c.Nodes.Hosts.Fresh(ctx)
	if err != nil {
		return nil, err
	}
	return ChoosePool(jobs, cluster.Templates(hosts), o)
}

// ChoosePool picks the tenant's pool that comes closest to the order, and returns a copy in the order's shape if it is no
// exact fit. offered is the nodes' built-in templates. It makes no call.
func ChoosePool(jobs pool.Set, offered []string, o Order) (*pool.Pool, error) {
	var pools []*pool.Pool
	var names []string
	known := slices.Clone(offered)
	for id, p := range jobs.Pools {
		if id.Tenant != o.Tenant {
			continue
		}
		names = append(names, id.Name)
		if p.Shape.Template != "" {
			known = append(known, p.Shape.Template)
		}
		if o.Pool == "" || o.Pool == id.Name {
			pools = append(pools, p)
		}
	}
	pools, err := o.usablePools(pools)
	switch {
	case err != nil:
		return nil, err
	case len(names) == 0:
		return nil, fault.New(fault.Unavailable, "tenant %q has no pool; make one with `nomad job run -namespace %s jobs/pool.nomad.hcl`", o.Tenant, o.Tenant)
	case len(pools) == 0:
		return nil, fault.New(fault.NotFound, "there is no pool %q; the pools are: %s", o.Pool, fault.List(names))
	case o.From != nil:
		return poolForSnapshot(pools, known, o)
	// Refusing an unknown template also keeps the caller's text out of a job, where Nomad would interpolate it.
	case o.Build == "" && o.latest.Build == "" && o.Shape.Template != "" && !slices.Contains(known, o.Shape.Template):
		return nil, fault.New(fault.TemplateNotFound, "there is no template %q; the templates are: %s, and those of `yurt template list`", o.Shape.Template, fault.List(known))
	}

	// An order without a template gets the default pool's, and not that of whichever pool fits its size.
	want := o.Shape
	if want.Template == "" {
		want.Template = best(pools, spec.Shape{}).Shape.Template
	}
	p := best(pools, want)
	// A pool of another template was not sized for Jupyter's kernels.
	if want.Template == interpreter.Template && p.Shape.Template != want.Template && want.MemoryMiB == 0 {
		want.MemoryMiB = max(p.Shape.MemoryMiB, interpreter.MemoryMiB)
	}
	return p.Serve(want)
}

// poolForSnapshot chooses by size, since a snapshot brings its own template.
func poolForSnapshot(pools []*pool.Pool, templates []string, o Order) (*pool.Pool, error) {
	size := o.Shape
	size.Template = ""
	p := best(pools, size)
	if home := slices.IndexFunc(pools, func(p *pool.Pool) bool { return p.PoolName == o.Home }); home >= 0 {
		p = pools[home]
	}
	// A slot restores its own template before it loads the snapshot. In a size that is not the pool's, the nodes are
	// known to have only the snapshot's template, so the slot gets that one.
	if size.Or(p.Shape) != p.Shape && slices.Contains(templates, o.Shape.Template) {
		return p.Serve(o.Shape)
	}
	return p.Serve(size)
}

// best returns the pool that comes closest to a shape.
func best(pools []*pool.Pool, want spec.Shape) *pool.Pool {
	merits := func(p *pool.Pool) []bool {
		return []bool{
			want.Template == "" || p.Shape.Template == want.Template,
			want.Or(p.Shape) == p.Shape,
			p.PoolName == pool.DefaultPool,
			p.Problem == "",
			p.Shape.Template == pool.DefaultTemplate,
		}
	}
	return slices.MinFunc(pools, func(a, b *pool.Pool) int {
		return cmp.Or(slices.CompareFunc(merits(a), merits(b), trueFirst), cmp.Compare(a.PoolName, b.PoolName))
	})
}

func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}

// locate finds the build that an order's template stands for. Where no pool has that template, the build gives the default size.
func (c *Claimer) locate(ctx context.Context, o Order) (Order, error) {
	o.Shape.Template = snapshot.ShortReference(o.Shape.Template)
	if o.From != nil || o.Build != "" || c.Templates.KnownBuiltIn(o.Shape.Template) {
		return o, nil
	}
	found, err := c.Templates.Resolve(ctx, o.Tenant, o.Shape.Template)
	if fault.CodeOf(err) == fault.TemplateNotFound {
		builtIn, unknown := c.Templates.BuiltIn(ctx)
		if unknown != nil || len(builtIn) == 0 || slices.Contains(builtIn, o.Shape.Template) {
			return o, unknown
		}
		err = fault.New(fault.TemplateNotFound, "%v (built in are %s)", err, fault.List(builtIn))
	}
	if o.latest = found; err != nil || c.Templates.HasPool(o.Tenant, o.Pool, o.Shape.Template) {
		return o, err
	}
	record, err := c.Templates.ReadyRecord(ctx, o.Tenant, o.Shape.Template, found)
	if snapshot.IsBuild(o.Shape.Template) {
		o.Shape.Template, o.Build = record.Template, found.Build
	}
	o.Shape = o.Shape.Or(spec.Shape{VCPUs: record.VCPUs, MemoryMiB: record.MemoryMiB, DiskMiB: record.DiskMiB})
	return o, err
}

// pinFor pins the pool that was chosen for an order to the build that the order is to run.
func (c *Claimer) pinFor(ctx context.Context, p *pool.Pool, o Order) (_ *pool.Pool, err error) {
	found := o.latest
	switch {
	case o.Build != "" && p.Custom:
		return p.OfBuild(o.Build), nil
	case c.Templates.KnownBuiltIn(p.Shape.Template):
		return p, nil
	case found.Build == "" || o.Build != "":
		found, err = c.Templates.Resolve(ctx, o.Tenant, p.Shape.Template)
	}
	switch {
	case o.Build != "" && o.Build != found.Build:
		// Use a copy: claimOutgoing would take one of the pool's own slots with this build for a leftover of a roll.
		return p.CopyIn(p.Shape).OfBuild(o.Build), nil
	case fault.CodeOf(err) == fault.TemplateNotFound:
		return p, nil // the node has the last word on its own templates
	case err != nil:
		return nil, err
	}
	return p.OfBuild(found.Build).Serve(spec.Shape{})
}
