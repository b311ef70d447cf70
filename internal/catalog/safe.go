package catalog

import (
	"context"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/node"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

const (
	// safeKeyWithin keeps a tenant's slow Vault from holding up the keeper.
	safeKeyWithin    = 2 * time.Second
	prepareSafeEvery = time.Minute
)

// safe is where the keeper seals the metadata of a tenant's ended sandboxes.
func (k *keeper) safe(ctx context.Context, tenant string) (*snapshot.Safe, error) {
	if known, ok := k.safes.Load(tenant); ok {
		return known.(*snapshot.Safe), nil
	}
	key, err := k.secrets.TokenKey(ctx, tenant)
	if err != nil {
		return nil, err
	}
	safe := k.store.Shelf(tenant).Safe(key, func(ctx context.Context, dataKey string) (snapshot.SafeKey, error) {
		return k.safeKey(ctx, node.SafeKeyRequest{Tenant: tenant, DataKey: dataKey})
	})
	k.safes.Store(tenant, safe)
	return safe, nil
}

// safeKey starts no VM, and gives only fault.Unsupported, since a sandbox must be able to end without its tenant's key.
func (k *keeper) safeKey(ctx context.Context, request node.SafeKeyRequest) (snapshot.SafeKey, error) {
	ctx, cancel := context.WithTimeout(ctx, safeKeyWithin)
	defer cancel()
	asked := map[string]bool{}
	for _, h := range k.rosters.cached().sandboxes {
		if h.Tenant != request.Tenant || asked[h.nodeID] {
			continue
		}
		asked[h.nodeID] = true
		if n, err := k.Node(ctx, h.nodeID); err != nil {
			continue
		} else if key, err := n.SafeKey(ctx, request); err == nil {
			return key, nil
		}
	}
	return snapshot.SafeKey{}, fault.New(fault.Unsupported, "no node has the key of tenant %q", request.Tenant)
}

// prepareSafes stores each tenant's public key while a node has the tenant. When its last sandbox has ended, none does.
func (k *keeper) prepareSafes(ctx context.Context, r roster) {
	if k.store == nil || k.secrets == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, safeKeyWithin)
	defer cancel()
	for _, h := range r.sandboxes {
		if h.DataKey == "" || ctx.Err() != nil || time.Since(k.readied[h.Tenant]) < prepareSafeEvery {
			continue
		}
		k.readied[h.Tenant] = time.Now()
		safe, err := k.safe(ctx, h.Tenant)
		if err == nil {
			err = safe.Prepare(ctx)
		}
		if err != nil {
			k.log.Debug("cannot store a tenant's public key yet", "tenant", h.Tenant, "error", err)
		}
	}
}
