package claim

import (
	"context"
	"slices"

	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/control/pool"
	"github.com/yurt-sandbox/yurt/internal/control/quota"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/spec"
)

func (o Order) checkRights() error {
	switch {
	case o.Grant == nil || !o.Grant.Rights.Has(auth.User):
		return fault.New(fault.Forbidden, "starting a sandbox needs an API key with the role %s", auth.User)
	case o.Pool != "" && !o.Grant.Rights.HasPool(o.Pool):
		return fault.New(fault.Forbidden, "this API key may not use pool %.100q; its pools are: %s", o.Pool, fault.List(o.Grant.Rights.Pools))
	}
	return nil
}

// usablePools returns those of pools that the order's key may use.
func (o Order) usablePools(pools []*pool.Pool) ([]*pool.Pool, error) {
	pools = slices.DeleteFunc(pools, func(p *pool.Pool) bool { return !o.Grant.Rights.HasPool(p.PoolName) })
	if len(pools) == 0 && o.Grant.Rights.Pools != nil {
		return nil, fault.New(fault.Forbidden, "this API key is held to pools that do not exist: %s; make one of them, or use another key", fault.List(o.Grant.Rights.Pools))
	}
	return pools, nil
}

// WithinQuota runs claim if the tenant's limits leave room. A claim can wait long for its slot, while other replicas take
// that room. So the limits are checked again at the last moment when a refusal loses nothing: for an order with Issue,
// just before a generation is issued, and for any other after the claim, when the new VM can still be discarded.
func (c *Claimer) WithinQuota(ctx context.Context, p *pool.Pool, o Order, claim func(Order) (Claimed, error)) (Claimed, error) {
	if !o.Grant.Counts() {
		return claim(o)
	}
	if issue := o.Issue; issue != nil {
		o.Issue = func(ctx context.Context, nodeID string) (int, error) {
			if err := o.Grant.Take(ctx, o.From.Sandbox, p.Shape.MemoryMiB, true); err != nil {
				return 0, err
			}
			return issue(ctx, nodeID)
		}
		if err := o.Grant.Take(ctx, o.From.Sandbox, p.Shape.MemoryMiB, false); err != nil {
			return Claimed{}, err
		}
		return claim(o)
	}
	if err := o.Grant.Reserve(ctx, p.Shape.MemoryMiB); err != nil {
		return Claimed{}, err
	}
	claimed, err := claim(o)
	if err != nil {
		return Claimed{}, err
	}
	if err := c.confirmRoom(ctx, o.Grant, claimed); err != nil {
		c.Nodes.Discard(ctx, claimed.NodeID, claimed.ID)
		return Claimed{}, err
	}
	return claimed, nil
}

func (c *Claimer) confirmRoom(ctx context.Context, grant *quota.Grant, claimed Claimed) error {
	limits, err := c.Quotas.Limits(ctx, grant.Tenant)
	if err == nil && limits.CountsVMs() && claimed.ColdReason != "" { // cold starts end in bursts, and can spare a call
		err = c.Records.SyncTenant(ctx, grant.Tenant)
	}
	if err == nil && storesUnasked(claimed.Lifecycle) {
		err = c.Quotas.CheckStoredLately(ctx, grant.Tenant, limits)
	}
	if err != nil {
		return err
	}
	return grant.Take(ctx, claimed.ID, claimed.MemoryMB, true)
}

// storesUnasked reports whether a node will take snapshots by itself, when there is no request that a limit could refuse.
func storesUnasked(l spec.Lifecycle) bool {
	return l.SnapshotEvery > 0 || l.PauseAtTimeout || l.PauseAfterIdle > 0
}
