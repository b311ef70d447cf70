package node

import (
	"context"
	"encoding/json"
	"io"
	"net"
	"net/netip"
	"path/filepath"
	"slices"

	"github.com/yurt-sandbox/yurt/internal/atomicfile"
	"github.com/yurt-sandbox/yurt/internal/egress/audit"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/node/sandbox"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

// These are the calls of nodeapi.Node, which says what each does. Most find a sandbox, and hand over to one of its parts.

func (n *Node) List(context.Context) (views []nodeapi.Sandbox, _ error) {
	for _, s := range n.table.all() {
		if view := s.View(); view.State != lifecycle.VMEnded {
			views = append(views, view)
		}
	}
	return views, nil
}

func (n *Node) Get(_ context.Context, id string) (nodeapi.Sandbox, error) {
	s, err := n.table.inUse(id)
	if err != nil {
		return nodeapi.Sandbox{}, err
	}
	return s.View(), nil
}

func (n *Node) Events(_ context.Context, id string) ([]nodeapi.Event, error) {
	s, err := n.table.inUse(id)
	if err != nil {
		return nil, err
	}
	return slices.Clone(s.Record().Events), nil
}

func (n *Node) Settings(_ context.Context, id string) (guest.Settings, error) {
	s, err := n.table.inUse(id)
	if err != nil {
		return guest.Settings{}, err
	}
	return s.Record().Template.Settings, nil
}

func (n *Node) Pause(ctx context.Context, request nodeapi.PauseRequest) (lifecycle.Pause, error) {
	s, err := n.table.inUse(request.ID)
	if err != nil {
		return lifecycle.Pause{}, err
	}
	return s.Pauser.Pause(ctx, snapshot.Info{Kind: request.Kind, DiskOnly: request.DiskOnly})
}

func (n *Node) Destroy(ctx context.Context, id string) error {
	s, err := n.table.inUse(id)
	if err != nil {
		return err
	}
	return s.Destroy(ctx)
}

func (n *Node) SetTimeout(ctx context.Context, timeout nodeapi.Timeout) (nodeapi.Sandbox, error) {
	s, err := n.table.running(ctx, timeout.ID)
	if err != nil {
		return nodeapi.Sandbox{}, err
	}
	err = s.SetTimeout(timeout)
	return s.View(), err
}

func (n *Node) SetEgress(ctx context.Context, change nodeapi.EgressChange) (nodeapi.Sandbox, error) {
	s, err := n.table.running(ctx, change.ID)
	if err != nil {
		return nodeapi.Sandbox{}, err
	}
	err = s.Egress.Set(ctx, change)
	return s.View(), err
}

func (n *Node) Explain(ctx context.Context, question nodeapi.Explain) (audit.Decision, error) {
	s, err := n.table.running(ctx, question.ID)
	if err != nil {
		return audit.Decision{}, err
	}
	return s.Egress.Explain(ctx, question.Method, question.URL)
}

func (n *Node) Metrics(ctx context.Context, id string) ([]nodeapi.Sample, error) {
	s, err := n.table.running(ctx, id)
	if err != nil {
		return nil, err
	}
	return s.Metrics.Read(ctx)
}

func (n *Node) Dial(ctx context.Context, id string, port int) (net.Conn, error) {
	s, err := n.table.running(ctx, id)
	if err != nil {
		return nil, err
	}
	return s.Ports.Dial(ctx, port)
}

func (n *Node) Snapshot(ctx context.Context, request nodeapi.SnapshotRequest) (snapshot.Info, error) {
	s, err := n.table.running(ctx, request.ID)
	if err != nil {
		return snapshot.Info{}, err
	}
	return s.Snapshots.Take(ctx, request)
}

func (n *Node) Inventory(ctx context.Context, id string) ([]guest.FileEntry, error) {
	s, err := n.table.running(ctx, id)
	if err != nil {
		return nil, err
	}
	return s.Inventory(ctx)
}

func (n *Node) Import(ctx context.Context, request nodeapi.Import, archive io.Reader) (nodeapi.Built, error) {
	s, err := n.table.running(ctx, request.ID)
	if err != nil {
		return nodeapi.Built{}, err
	}
	return s.Builder.Import(ctx, request, archive)
}

func (n *Node) Publish(ctx context.Context, request nodeapi.Publish) (nodeapi.Built, error) {
	s, err := n.table.running(ctx, request.ID)
	if err != nil {
		return nodeapi.Built{}, err
	}
	return s.Builder.Publish(ctx, request)
}

func (n *Node) Abandon(_ context.Context, allocID string) error {
	for _, s := range n.table.all() {
		if s.Spec().AllocID == allocID && s.Spec().Pool != "" {
			s.Abandon()
		}
	}
	return nil
}

func (n *Node) Report(_ context.Context, query nodeapi.LogQuery) (snapshot.Report, error) {
	if s := n.table.latestOf(query.ID); s != nil && s.Spec().Tenant == query.Tenant {
		if report, found := s.Record().Report(); found {
			return report, nil
		}
	}
	return snapshot.Report{}, sandbox.ErrNotFound(query.ID)
}

func (n *Node) EgressLog(_ context.Context, query nodeapi.LogQuery) ([]audit.Decision, error) {
	path := n.shared.AuditPath(query.Tenant, query.ID)
	if s, err := n.table.inUse(query.ID); !exists(path) && (err != nil || s.Spec().Tenant != query.Tenant) {
		return nil, sandbox.ErrNotFound(query.ID)
	}
	return audit.Read(path)
}

func (n *Node) MarkPrepared(context.Context) error {
	return atomicfile.WriteVolatile(filepath.Join(n.shared.DataDir, preparedFile), nil, 0o600)
}

func (n *Node) SetPeers(_ context.Context, addrs []netip.Addr) error {
	return n.shared.Host.Gateways().SetPeers(addrs)
}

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
