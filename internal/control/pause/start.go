package pause

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/yurt-sandbox/yurt/internal/control/claim"
	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/control/nomadvar"
	"github.com/yurt-sandbox/yurt/internal/control/quota"
	"github.com/yurt-sandbox/yurt/internal/control/tracker"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/hexid"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/spec"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

// checkNotRunning refuses to start a just adopted sandbox while the VM that took its snapshot still runs.
func (c *Controller) checkNotRunning(ctx context.Context, r lifecycle.Record) error {
	if !r.JustAdopted() {
		return nil
	}
	inventory, err := c.Nodes.Inventory.Get(ctx)
	if vm, runs := inventory.Sandboxes[r.ID]; runs && vm.Tenant == r.Tenant && vm.Generation <= r.Generation && !c.Tracker.HasPaused(ctx, r, vm.Sandbox) {
		return fault.New(fault.Unavailable, "sandbox %s was adopted while it was still running on node %.8s, and is about to be paused there; try again in a minute", r.ID, vm.NodeID)
	}
	return err
}

var errStarted = fault.New(fault.Unavailable, "the sandbox has already started")

// start is one resume, rewind or move, while it holds the lock in a record's Start.
type start struct {
	controller *Controller
	grant      *quota.Grant
	tenant, id string
	holder     lifecycle.Holder
	// issuedTo and generation are the node and the generation of the last claim.
	issuedTo   string
	generation int
	// unsure is set if that claim failed, and its node could not say whether it left a VM.
	unsure bool
	// room is set for a move.
	room *claim.Reservation
	// deadline is the one that a moved or rewound sandbox had, and keeps.
	deadline time.Time
	// fromDisk boots the snapshot's files afresh.
	fromDisk bool
}

// withStart runs work under the record's start lock, and goes on even if ctx ends. It gives nomadvar.ErrChanged if another
// holds the lock, if the record has left r's generation, or if the record was behind the store.
func (c *Controller) withStart(ctx context.Context, grant *quota.Grant, r lifecycle.Record, work func(context.Context, *start) error) error {
	ctx, cancel := context.WithTimeout(tracker.WithoutWaiting(context.WithoutCancel(ctx)), spec.MaxCreateTime)
	defer cancel()
	if err := c.CheckCurrent(ctx, r, lifecycle.Issue{}); err != nil {
		return err
	}
	if err := c.checkNotRunning(ctx, r); err != nil {
		return err
	}
	s := &start{controller: c, grant: grant, tenant: r.Tenant, id: r.ID, holder: lifecycle.Holder(hexid.Random(8))}
	_, err := c.Records.Apply(ctx, r.Tenant, r.ID, lifecycle.TakeStart{By: s.holder, Generation: r.Generation})
	if errors.Is(err, nomadvar.ErrChanged) {
		return err
	}
	defer s.release(ctx) // also after a write that failed, which may have taken effect
	if err != nil {
		return err
	}
	working, stop := context.WithCancel(ctx)
	var beating sync.WaitGroup
	defer beating.Wait()
	defer stop()
	beating.Go(func() {
		for wait.For(working, c.Lease/5) == nil {
			_, _ = s.apply(working, lifecycle.RenewStart{Holder: s.holder}) // losing the start shows at the next step
		}
	})
	return work(ctx, s)
}

func (s *start) apply(ctx context.Context, change lifecycle.Change) (lifecycle.Record, error) {
	return s.controller.Records.Apply(ctx, s.tenant, s.id, change)
}

// release settles the start if s still holds it, so that others need not wait for the lease to end. After an unsure claim it
// leaves the lock in place.
func (s *start) release(ctx context.Context) {
	ctx, cancel := nomadcall.Detach(ctx)
	defer cancel()
	known, _ := s.controller.Records.Get(s.tenant, s.id)
	if s.unsure || (known.Value != nil && s.generation > 0 && known.Value.Generation >= s.generation) {
		return
	}
	r, err := s.controller.Records.Reload(ctx, s.tenant, s.id)
	if err == nil && r.Start.Holder == s.holder {
		err = s.controller.Settle(ctx, r)
	}
	if err != nil && fault.CodeOf(err) != fault.SandboxNotFound {
		s.controller.Log.Warn("a start stays in its record until its lease ends", "sandbox", s.id, "error", err)
	}
}

// issue records that the next claim goes to nodeID, and returns the generation for that claim. Before it turns to another node,
// it makes sure that the previous claim left no VM, and never will.
func (s *start) issue(ctx context.Context, nodeID string, left lifecycle.Pause, to time.Time) (int, error) {
	if nodeID == s.issuedTo {
		return s.generation, nil
	}
	if s.generation > 0 {
		r, err := s.controller.Records.Reload(ctx, s.tenant, s.id)
		if err != nil {
			return 0, err
		} else if r.Start.Holder != s.holder { // the generation that finalOutcome would cancel is another replica's
			return 0, lifecycle.ErrStartLost
		}
		s.issuedTo = "" // whatever comes next, that node may refuse its generation from now on
		if outcome, err := s.controller.finalOutcome(ctx, r); err != nil {
			return 0, err
		} else if outcome != (lifecycle.Outcome{}) {
			return 0, errStarted
		}
	}
	// Once the record names a node, Settle needs that node's answer. So do not name one that is already silent.
	if _, err := s.controller.Nodes.Describe(ctx, nodeID, s.id); cluster.Unreachable(err) {
		return 0, err
	}
	r, err := s.apply(ctx, lifecycle.IssueGeneration{Holder: s.holder, NodeID: nodeID, Pause: left, To: to})
	if err != nil {
		return 0, err
	}
	s.generation = r.Issued
	if err := s.controller.Store.Repository(s.tenant).Markers.MarkIssued(ctx, s.id, lifecycle.Issue{Generation: r.Issued, NodeID: nodeID}); err != nil {
		return 0, err
	}
	s.issuedTo = nodeID
	return s.generation, nil
}
