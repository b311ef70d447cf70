package leader

import (
	"context"
	"time"

	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/control/sorted"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

const (
	// safeKeyWithin keeps a tenant's slow Vault from holding up the leader.
	safeKeyWithin    = 2 * time.Second
	prepareSafeEvery = time.Minute
)

// safe is where the leader seals the metadata of a tenant's ended sandboxes.
func (rp *Reaper) safe(ctx context.Context, tenant string) (*snapshot.Safe, error) {
	if known, ok := rp.safes.Load(tenant); ok {
		return known.(*snapshot.Safe), nil
	}
	key, err := rp.Vault.TokenKey(ctx, tenant)
	if err != nil {
		return nil, err
	}
	safe := rp.Store.Repository(tenant).Safe(key, func(ctx context.Context, dataKey string) (snapshot.SafeKey, error) {
		return rp.safeKey(ctx, nodeapi.SafeKeyRequest{Tenant: tenant, DataKey: dataKey})
	})
	rp.safes.Store(tenant, safe)
	return safe, nil
}

// safeKey asks the nodes that already host the tenant, and starts no VM for it. Every failure is fault.Unsupported, since a
// sandbox must be able to end without its tenant's key.
func (rp *Reaper) safeKey(ctx context.Context, request nodeapi.SafeKeyRequest) (snapshot.SafeKey, error) {
	ctx, cancel := context.WithTimeout(ctx, safeKeyWithin)
	defer cancel()
	asked := map[string]bool{}
	for _, vm := range sorted.Map(rp.Nodes.Inventory.Cached().Sandboxes) {
		if vm.Tenant != request.Tenant || asked[vm.NodeID] {
			continue
		}
		asked[vm.NodeID] = true
		if n, err := rp.Nodes.Client(ctx, vm.NodeID); err != nil {
			continue
		} else if key, err := n.SafeKey(ctx, request); err == nil {
			return key, nil
		}
	}
	return snapshot.SafeKey{}, fault.New(fault.Unsupported, "no node has the key of tenant %q", request.Tenant)
}

// PrepareSafes stores each tenant's public key while some node hosts the tenant. The key is needed when the tenant's last
// sandbox has ended, and by then no node can supply it.
func (rp *Reaper) PrepareSafes(ctx context.Context, r cluster.Inventory) {
	if rp.Store == nil || rp.Vault == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, safeKeyWithin)
	defer cancel()
	for _, vm := range sorted.Map(r.Sandboxes) {
		if vm.DataKey == "" || ctx.Err() != nil || time.Since(rp.prepared[vm.Tenant]) < prepareSafeEvery {
			continue
		}
		if rp.prepared == nil {
			rp.prepared = map[string]time.Time{}
		}
		rp.prepared[vm.Tenant] = time.Now()
		safe, err := rp.safe(ctx, vm.Tenant)
		if err == nil {
			err = safe.Prepare(ctx)
		}
		if err != nil {
			rp.Log.Debug("cannot store a tenant's public key yet", "tenant", vm.Tenant, "error", err)
		}
	}
}
