package node

import (
	"context"
	"encoding/json"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/node/sandbox"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

// These calls are about no running sandbox. The API cannot use a tenant's key, so it asks a node that has a task of the tenant.

func (n *Node) Readable(ctx context.Context, question nodeapi.Readable) error {
	id, err := n.shared.Tenants.Checked(ctx, question.Tenant)
	if err != nil {
		return err
	}
	return sandbox.CheckReadable(ctx, n.shared, id, question.Snapshot)
}

func (n *Node) Rewrap(ctx context.Context, tenant string) (int, error) {
	id, err := n.shared.Tenants.Any(tenant)
	if err != nil {
		return 0, err
	}
	return id.Tenant.Keyring.Rewrap(ctx, id.Key)
}

func (n *Node) SafeKey(ctx context.Context, request nodeapi.SafeKeyRequest) (snapshot.SafeKey, error) {
	id, err := n.shared.Tenants.Checked(ctx, request.Tenant)
	if err != nil {
		return snapshot.SafeKey{}, err
	}
	return id.Tenant.Keyring.SafeKey(ctx, id.Key, request.DataKey)
}

func (n *Node) StoredEvents(ctx context.Context, query nodeapi.LogQuery) (events []nodeapi.Event, _ error) {
	id, err := n.shared.Tenants.Checked(ctx, query.Tenant)
	if err != nil {
		return nil, err
	}
	log, err := id.Tenant.Keyring.OpenLog(ctx, id.Key, query.ID)
	if log != nil && json.Unmarshal(log, &events) != nil {
		return nil, fault.New(fault.Unsupported, "this node cannot read the stored log of sandbox %s; upgrade its plugin", query.ID)
	}
	return events, err
}
