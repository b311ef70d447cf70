package catalog

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/interpreter"
)

// choose returns the pool that serves an order. It believes the cache only when that has a pool
// which fits exactly, so a pool that was registered a moment ago is found.
func (c *Catalog) choose(ctx context.Context, o Order, trustCache bool) (*pool, error) {
	if trustCache {
		if p, err := choosePool(c.jobs.cached(), nil, o); err == nil && !p.custom && (o.Home == "" || o.Home == p.pool) {
			return p, nil
		}
	}
	jobs, err := c.jobs.fresh(ctx)
	if err != nil {
		return nil, err
	}
	hosts, err := c.hosts.fresh(ctx)
	if err != nil {
		return nil, err
	}
	return choosePool(jobs, templates(hosts), o)
}

func choosePool(jobs jobSet, offered []string, o Order) (*pool, error) {
	var pools []*pool
	var names []string
	known := slices.Clone(offered)
	for id, p := range jobs.pools {
		if id.tenant != o.Tenant {
			continue
		}
		names = append(names, id.name)
		if p.shape.Template != "" {
			known = append(known, p.shape.Template)
		}
		if o.Pool == "" || o.Pool == id.name {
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
		return nil, fault.New(fault.NotFound, "there is no pool %q; the pools are: %s", o.Pool, listOf(names))
	case o.From != nil:
		return poolForSnapshot(pools, known, o)
	// This also keeps the caller's text out of a job, where Nomad would interpolate it.
	case o.Build == "" && o.latest.build == "" && o.Shape.Template != "" && !slices.Contains(known, o.Shape.Template):
		return nil, fault.New(fault.TemplateNotFound, "there is no template %q; the templates are: %s, and those of `yurt template list`", o.Shape.Template, listOf(known))
	}

	// Without a template, the default pool says which. Its size must not decide that.
	want := o.Shape
	if want.Template == "" {
		want.Template = best(pools, Shape{}).shape.Template
	}
	p := best(pools, want)
	// A pool of another template was not sized for Jupyter's kernels.
	if want.Template == interpreter.Template && p.shape.Template != want.Template && want.MemoryMiB == 0 {
		want.MemoryMiB = max(p.shape.MemoryMiB, interpreter.MemoryMiB)
	}
	return p.serve(want)
}

// poolForSnapshot chooses by size, since a snapshot brings its own template.
func poolForSnapshot(pools []*pool, templates []string, o Order) (*pool, error) {
	size := o.Shape
	size.Template = ""
	p := best(pools, size)
	if home := slices.IndexFunc(pools, func(p *pool) bool { return p.pool == o.Home }); home >= 0 {
		p = pools[home]
	}
	// A slot first restores its own template. In this size the nodes have the snapshot's, and perhaps no other.
	if size.Or(p.shape) != p.shape && slices.Contains(templates, o.Shape.Template) {
		return p.serve(o.Shape)
	}
	return p.serve(size)
}

func (p *pool) serve(want Shape) (*pool, error) {
	if p.problem != "" {
		return nil, fault.New(fault.StartFailed, "job %q cannot serve as a pool: %s", p.pool, p.problem)
	}
	return p.reshape(want), nil
}

// best returns the pool that comes closest to a shape.
func best(pools []*pool, want Shape) *pool {
	merits := func(p *pool) []bool {
		return []bool{
			want.Template == "" || p.shape.Template == want.Template,
			want.Or(p.shape) == p.shape,
			p.pool == defaultPool,
			p.problem == "",
			p.shape.Template == defaultTemplate,
		}
	}
	return slices.MinFunc(pools, func(a, b *pool) int {
		return cmp.Or(slices.CompareFunc(merits(a), merits(b), trueFirst), cmp.Compare(a.pool, b.pool))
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

func listOf(names []string) string {
	return strings.Join(slices.Compact(slices.Sorted(slices.Values(names))), ", ")
}
