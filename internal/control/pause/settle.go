package pause

import (
	"context"
	"time"

	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/control/nomadvar"
	"github.com/yurt-sandbox/yurt/internal/control/records"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

// Settled returns a sandbox's record once no resume or rewind of it is under way.
func (c *Controller) Settled(ctx context.Context, tenant, id string) (lifecycle.Record, error) {
	var seen lifecycle.Start
	var since time.Time
	for {
		r, err := c.Records.Reload(ctx, tenant, id)
		switch {
		case err != nil || !r.Starting():
			return r, err
		case r.Start != seen:
			seen, since = r.Start, time.Now()
		case time.Since(since) > c.Lease:
			err = c.Settle(ctx, r)
		default:
			err = wait.For(ctx, wait.Glance/4)
		}
		if err != nil {
			return r, err
		}
	}
}

// Settle ends a start whose holder has given up or died. If the holder got a VM running, that VM has already moved on from the
// snapshot, so it becomes the sandbox. Otherwise the sandbox stays as it was.
func (c *Controller) Settle(ctx context.Context, r lifecycle.Record) error {
	outcome, err := c.finalOutcome(ctx, r)
	if err != nil {
		return err
	}
	_, err = c.Records.Apply(ctx, r.Tenant, r.ID, lifecycle.SettleStart{Start: r.Start, Issued: r.Issued, Outcome: outcome})
	return records.IgnoreOvertaken(err)
}

// finalOutcome is outcome, once the node has agreed to refuse that claim if it is still on its way.
func (c *Controller) finalOutcome(ctx context.Context, r lifecycle.Record) (lifecycle.Outcome, error) {
	nodeID := r.Start.NodeID
	if nodeID == "" {
		return lifecycle.Outcome{}, nil
	}
	asking, cancel := context.WithTimeout(ctx, cluster.AnswerTimeout/2)
	defer cancel()
	// A node that Nomad calls down may still hear the API.
	err := c.Nodes.Call(asking, nodeID, func(n nodeapi.Node) error {
		return n.CancelStart(asking, nodeapi.CancelStart{Tenant: r.Tenant, ID: r.ID, Generation: r.Issued})
	})
	if err = c.excuseSilence(ctx, nodeID, err); err != nil {
		return lifecycle.Outcome{}, err
	}
	return c.outcome(ctx, r)
}

// excuseSilence drops the error of a node that has been down or unknown for so long that any VM which it was starting is frozen.
func (c *Controller) excuseSilence(ctx context.Context, nodeID string, err error) error {
	if err != nil && c.Nodes.Down(ctx, nodeID) {
		return c.Nodes.OutlastStart(nodeID)
	} else if err != nil && c.Nodes.Forgotten(ctx, nodeID) {
		return nil
	}
	return err
}

// outcome finds out what came of a start's last claim.
func (c *Controller) outcome(ctx context.Context, r lifecycle.Record) (none lifecycle.Outcome, _ error) {
	if r.Start.NodeID == "" {
		return none, nil
	}
	hosted, err := c.Nodes.List(ctx, r.Start.NodeID) // which, unlike Describe, shows a claim that is under way
	if err = c.excuseSilence(ctx, r.Start.NodeID, err); err != nil {
		return none, err
	}
	for _, s := range hosted {
		switch {
		case s.ID != r.ID || s.Tenant != r.Tenant || s.Generation != r.Issued:
		case cluster.StageOf(s.State) == cluster.StageClaimed && s.Stopped.IsZero():
			return lifecycle.Outcome{VM: new(vmOf(s))}, nil
		default:
			return none, fault.New(fault.Unavailable, "sandbox %s is still starting; try again shortly", r.ID)
		}
	}
	pause, found, err := c.Tracker.LastPause(ctx, r)
	if !found || pause.Generation != r.Issued {
		return none, err
	}
	return lifecycle.Outcome{Pause: &pause}, nil
}

func vmOf(s nodeapi.Sandbox) lifecycle.VM {
	return lifecycle.VM{
		Pool: s.Pool, JobID: s.JobID, AllocID: s.AllocID, VMM: s.VMM, Lifecycle: s.Lifecycle,
		RecoverAfter: s.RecoverAfter, Deadline: s.Deadline, Snapshot: s.Head,
	}
}

// ReadTrail reads what the store knows of r's sandbox. It also lists the snapshots, which costs more, unless the store's notes
// show that the sandbox has ended or that r has the last generation issued.
func ReadTrail(ctx context.Context, repo *snapshot.Repository, r lifecycle.Record) (t lifecycle.Trail, err error) {
	if t, err = repo.Markers.Trail(ctx, r.ID); err != nil {
		return t, err
	}
	if t.Ended() || (t.Issue.Generation > 0 && t.Issue.Generation == r.Issued && t.Pause.Generation <= r.Issued) {
		return t, nil
	}
	history, err := repo.Snapshots.List(ctx, r.ID)
	snapshot.AddSnapshots(&t, history)
	return t, err
}

// ApplyTrail updates a record that is behind t. It reports false, and writes nothing, if the record is current.
func (c *Controller) ApplyTrail(ctx context.Context, r lifecycle.Record, t lifecycle.Trail) (_ lifecycle.Record, changed bool, _ error) {
	if !t.Ahead(r) {
		return r, false, nil
	}
	r, err := c.Records.Apply(ctx, r.Tenant, r.ID, lifecycle.Restore{Trail: t})
	if err == nil {
		c.Log.Warn("a record was behind the store, as after a restore of Nomad's state", "tenant", r.Tenant, "sandbox", r.ID, "generation", r.Issued)
	}
	return r, err == nil, nomadvar.IgnoreChanged(err)
}

// CheckCurrent must precede any action that trusts a record's state, since a restore of Nomad can put records back in time. If
// r was behind the store, it updates the record and gives nomadvar.ErrChanged. seen is a VM of the sandbox that a node has
// listed, or zero.
func (c *Controller) CheckCurrent(ctx context.Context, r lifecycle.Record, seen lifecycle.Issue) error {
	var t lifecycle.Trail
	if c.Store != nil {
		reading, cancel := context.WithTimeout(ctx, nomadcall.Timeout)
		defer cancel()
		var err error
		if t, err = ReadTrail(reading, c.Store.Repository(r.Tenant), r); err != nil {
			return err
		}
	}
	if seen.Generation > t.Issue.Generation {
		t.Issue = seen
	}
	r, changed, err := c.ApplyTrail(ctx, r, t)
	if err == nil && changed && r.State() != lifecycle.Ended && r.Starting() {
		err = c.Settle(ctx, r)
	}
	if err == nil && changed {
		return nomadvar.ErrChanged
	}
	return err
}

// FollowLaterCopy reports whether vm has a generation that r never issued, as after a restore of Nomad's state. If so, it
// updates the record to follow that VM.
func (c *Controller) FollowLaterCopy(ctx context.Context, r lifecycle.Record, vm cluster.VM) (later bool, _ error) {
	if r.State() == lifecycle.Ended || vm.Generation <= r.Issued {
		return false, nil
	}
	return true, records.IgnoreOvertaken(c.CheckCurrent(ctx, r, lifecycle.Issue{Generation: vm.Generation, NodeID: vm.NodeID}))
}
