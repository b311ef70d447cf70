package catalog

import (
	"context"
	"slices"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/node"
)

// permitted puts an order under the permit that ctx has, if any.
func permitted(ctx context.Context, o Order) (Order, error) {
	p, _ := ctx.Value(permitKey{}).(*Permit)
	if p == nil {
		return o, nil
	}
	if o.permit, o.rights = p, p.rights; o.Pool != "" && !p.rights.HasPool(o.Pool) {
		return o, fault.New(fault.Forbidden, "this API key may not use pool %.100q; its pools are: %s", o.Pool, listOf(p.rights.Pools))
	}
	return o, nil
}

// usablePools returns those of pools that the order's key may use.
func (o Order) usablePools(pools []*pool) ([]*pool, error) {
	pools = slices.DeleteFunc(pools, func(p *pool) bool { return !o.rights.HasPool(p.pool) })
	if len(pools) == 0 && o.rights.Pools != nil {
		return nil, fault.New(fault.Forbidden, "this API key is held to pools that do not exist: %s; make one of them, or use another key", listOf(o.rights.Pools))
	}
	return pools, nil
}

// within runs a claim in a pool, if the tenant's limits leave room. A claim can wait long for its slot, while other
// replicas take that room. So it is checked again at the last moment when a refusal loses nothing.
func (c *Catalog) within(ctx context.Context, p *pool, o Order, claim func(Order) (Claimed, error)) (Claimed, error) {
	if o.permit == nil {
		return claim(o)
	}
	if aim := o.aim; aim != nil {
		o.aim = func(ctx context.Context, nodeID string) (int, error) {
			if err := o.permit.take(ctx, o.From.Sandbox, p.shape.MemoryMiB, true); err != nil {
				return 0, err
			}
			return aim(ctx, nodeID)
		}
		if err := o.permit.take(ctx, o.From.Sandbox, p.shape.MemoryMiB, false); err != nil {
			return Claimed{}, err
		}
		return claim(o)
	}
	if err := o.permit.Reserve(ctx, p.shape.MemoryMiB); err != nil {
		return Claimed{}, err
	}
	claimed, err := claim(o)
	if err != nil {
		return Claimed{}, err
	}
	if err := c.confirmRoom(ctx, o.permit, claimed); err != nil {
		c.Discard(ctx, claimed.NodeID, claimed.ID)
		return Claimed{}, err
	}
	return claimed, nil
}

func (c *Catalog) confirmRoom(ctx context.Context, p *Permit, claimed Claimed) error {
	limits, err := c.Limits(ctx, p.tenant)
	if err == nil && limits.countsVMs() && claimed.ColdReason != "" { // cold starts end in bursts, and can spare a call
		err = c.syncTenant(ctx, p.tenant)
	}
	if err == nil && storesUnasked(claimed.Lifecycle) {
		err = c.checkStoredLately(ctx, p.tenant, limits)
	}
	if err != nil {
		return err
	}
	return p.take(ctx, claimed.ID, claimed.MemoryMB, true)
}

// storesUnasked reports whether a node will take snapshots that no request is there to be refused for.
func storesUnasked(l node.Lifecycle) bool {
	return l.SnapshotEvery > 0 || l.PauseAtTimeout || l.PauseAfterIdle > 0
}
