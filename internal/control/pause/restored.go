package pause

import (
	"context"

	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/control/nomadvar"
	"github.com/yurt-sandbox/yurt/internal/control/records"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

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
