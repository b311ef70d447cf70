package drain

import (
	"context"

	"github.com/yurt-sandbox/yurt/internal/control/claim"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

// evacuate reserves a slot on another node and sends most of the sandbox's data there, and only then pauses and moves it.
func (m *Mover) evacuate(ctx context.Context, r lifecycle.Record, live nodeapi.Sandbox, revision string) error {
	if err := m.checkShared(ctx, r); err != nil {
		return err
	}
	room, err := m.Claimer.Reserve(ctx, r, revision)
	if err != nil {
		return err
	}
	if err := m.sendAhead(ctx, r, room); err != nil {
		return err
	}
	if !m.Nodes.Hosts.Cached()[r.NodeID].Closed {
		return errNotYet // the drain was called off
	}
	return m.Pauser.Move(ctx, r, live, room)
}

// sendAhead has the reserved node fetch a checkpoint while the sandbox still runs. That proves that the node can load the
// sandbox, and the pause then has to save only what has changed since.
func (m *Mover) sendAhead(ctx context.Context, r lifecycle.Record, room *claim.Reservation) error {
	if room.DataKey != "" {
		if same, err := m.Store.Repository(r.Tenant).HasKey(ctx, room.DataKey); err != nil {
			return err
		} else if !same {
			return errUnshared(room.NodeID)
		}
	}
	source, err := m.Nodes.Client(ctx, r.NodeID)
	if err != nil {
		return err
	}
	target, err := m.Nodes.Client(ctx, room.NodeID)
	if err != nil {
		return err
	}
	info, err := source.Snapshot(ctx, nodeapi.SnapshotRequest{ID: r.ID, Kind: snapshot.Checkpoint})
	if err != nil {
		return err
	}
	err = target.Readable(ctx, nodeapi.Readable{Tenant: r.Tenant, Snapshot: info.ID})
	if fault.CodeOf(err) == fault.SnapshotNotFound {
		return errUnshared(room.NodeID)
	}
	return err
}

// checkShared fails unless the sandbox's node writes to the API's store.
func (m *Mover) checkShared(ctx context.Context, r lifecycle.Record) error {
	switch {
	case m.Store == nil:
		return fault.New(fault.Unsupported, "sandboxes cannot move, because the API has no snapshot store; %s", shareAStore)
	case r.DataKey == "":
		return fault.New(fault.Unsupported, "sandboxes of pool %q cannot move, because they cannot take snapshots; "+
			"give the plugin its vault block, and the pool the yurt_snapshots identity of jobs/pool.nomad.hcl", r.Pool)
	}
	same, err := m.Store.Repository(r.Tenant).HasKey(ctx, r.DataKey)
	if same || err != nil {
		return err
	}
	return errUnshared(r.NodeID)
}

const shareAStore = "give `yurt api --store` and every plugin's snapshots.store the same s3:// URL or shared directory"

func errUnshared(nodeID string) error {
	return fault.New(fault.Unsupported, "sandboxes cannot move, because node %.8s does not share the API's snapshot store; %s", nodeID, shareAStore)
}
