package claim

import (
	"context"
	"slices"

	"github.com/yurt-sandbox/yurt/internal/control/pool"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/spec"
)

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
