package control

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/hexid"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/spec"
)

// worldNode is one node as one replica reaches it.
type worldNode struct {
	nodeapi.Node
	*world
	id   string
	line *wire
}

// brokenRevision is that of a pool whose slots fail.
const brokenRevision = "broken"

var errNoReply = fault.Wrap(nodeapi.ErrUnreachable, fault.Unavailable, "the node cannot be reached")

func (n *worldNode) with(id string, act func(i int) error) error {
	if n.line.fatal && n.line.struck() {
		return errNoReply
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.cutOff == n.id {
		return errNoReply
	}
	i := slices.IndexFunc(n.vms, func(h cluster.VM) bool { return h.ID == id && h.NodeID == n.id })
	if i < 0 && id != "" {
		return lifecycle.NotFound(id)
	}
	return act(i)
}

func (n *worldNode) SafeKey(ctx context.Context, request nodeapi.SafeKeyRequest) (snapshot.SafeKey, error) {
	return n.keys.SafeKey(ctx, plainKey{}, request.DataKey)
}

func noSafeKey(context.Context, string) (snapshot.SafeKey, error) {
	return snapshot.SafeKey{}, fault.New(fault.Unsupported, "no node has the key")
}

func (n *worldNode) Claim(_ context.Context, claim nodeapi.Claim) (claimed nodeapi.Claimed, err error) {
	err = n.with("", func(int) error {
		if n.full == n.id {
			return fault.New(nodeapi.NoSlot, "it has no slot")
		}
		if claim.Revision == brokenRevision {
			return fault.New(fault.TemplateNotFound, "the slot did not start")
		}
		s := nodeapi.Sandbox{
			ID: "i" + hexid.Random(10), Tenant: claim.Tenant, State: nodeapi.Running, Pool: claim.Pool, JobID: hexid.Random(8), AllocID: hexid.Random(8),
			Template: "base", VCPUs: 1, MemoryMB: 512, DiskMB: 4096, Deadline: time.Now().Add(claim.Timeout), DataKey: n.keys.Current(),
			Lifecycle: spec.Lifecycle{}.With(claim.Lifecycle), RecoverAfter: time.Minute,
		}
		if from := claim.From; from != nil {
			if n.refuse != nil {
				if err := n.refuse(*from); err != nil {
					return err
				}
			}
			if from.Sandbox != "" && from.Generation <= n.cancelled[n.id+from.Sandbox] {
				return fault.New(fault.Conflict, "it came too late")
			}
			here := func(h cluster.VM) bool { return h.ID == from.Sandbox && h.NodeID == n.id }
			if i := slices.IndexFunc(n.vms, here); i >= 0 && n.vms[i].Generation >= from.Generation {
				return fault.New(fault.Conflict, "it runs here")
			}
			n.vms = slices.DeleteFunc(n.vms, here)
			s.ID, s.Generation, s.Head = cmp.Or(from.Sandbox, s.ID), from.Generation, from.Snapshot
			n.states[s.ID] = n.states[from.Snapshot]
		}
		n.vms, n.claims = append(n.vms, cluster.VM{Sandbox: s, NodeID: n.id}), append(n.claims, claim)
		if n.loseReply {
			n.loseReply = false
			return errNoReply
		}
		claimed.Sandbox = s
		return nil
	})
	return claimed, err
}

func (n *worldNode) Pause(ctx context.Context, r nodeapi.PauseRequest) (p lifecycle.Pause, err error) {
	err = n.with(r.ID, func(i int) error {
		p = lifecycle.Pause{Generation: n.vms[i].Generation, Snapshot: r.ID + "-" + hexid.Random(4), Time: time.Now().UTC(), DiskOnly: r.DiskOnly}
		n.states[p.Snapshot], n.vms = n.states[r.ID], slices.Delete(n.vms, i, i+1)
		return n.repo.Markers.MarkPaused(ctx, r.ID, p)
	})
	return p, err
}

func (n *worldNode) CancelStart(_ context.Context, request nodeapi.CancelStart) error {
	return n.with("", func(int) error { n.cancelled[n.id+request.ID] = request.Generation; return nil })
}

func (n *worldNode) Abandon(_ context.Context, allocID string) error {
	return n.with("", func(int) error {
		n.vms = slices.DeleteFunc(n.vms, func(h cluster.VM) bool { return h.AllocID == allocID })
		return nil
	})
}

func (n *worldNode) Get(_ context.Context, id string) (s nodeapi.Sandbox, err error) {
	err = n.with(id, func(i int) error { s = n.vms[i].Sandbox; return nil })
	return s, err
}

func (n *worldNode) SetTimeout(_ context.Context, t nodeapi.Timeout) (s nodeapi.Sandbox, err error) {
	err = n.with(t.ID, func(i int) error { n.vms[i].Deadline = time.Now().Add(t.Timeout); s = n.vms[i].Sandbox; return nil })
	return s, err
}

func (n *worldNode) Destroy(_ context.Context, id string) error {
	return n.with(id, func(i int) error { n.end(i, lifecycle.Killed); return nil })
}

func (n *worldNode) Report(_ context.Context, query nodeapi.LogQuery) (report snapshot.Report, err error) {
	err = n.with("", func(int) error {
		var found bool
		if report, found = n.reports[query.ID]; !found {
			return lifecycle.NotFound(query.ID)
		}
		return nil
	})
	return report, err
}

func (n *worldNode) List(context.Context) (all []nodeapi.Sandbox, err error) {
	err = n.with("", func(int) error {
		for _, h := range n.vms {
			if h.NodeID == n.id {
				all = append(all, h.Sandbox)
			}
		}
		return nil
	})
	return all, err
}

func (n *worldNode) Readable(_ context.Context, r nodeapi.Readable) error {
	return n.with("", func(int) error {
		if _, found := n.states[r.Snapshot]; !found {
			return fault.New(fault.SnapshotDamaged, "snapshot %s is damaged", r.Snapshot)
		}
		return nil
	})
}
