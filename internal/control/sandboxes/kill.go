package sandboxes

import (
	"context"
	"errors"

	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/control/nomadvar"
	"github.com/yurt-sandbox/yurt/internal/control/tracker"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
)

// Destroy ends a running or paused sandbox for good, and returns once its VM is gone.
// The leader then removes its record, its job and those of its snapshots that are not kept.
// Of a sandbox that has ended, it deletes the snapshots that its end has spared.
func (s *Service) Destroy(ctx context.Context, c auth.Caller, id string) error {
	r, err := s.Tracker.Lookup(ctx, c, id)
	if err == nil {
		err = s.Kill(ctx, r)
	}
	if suspect, found := s.Records.Suspect(c.Tenant, id); err != nil && found && c.Reaches(suspect) == nil {
		err = s.Pauser.ForceEnd(ctx, suspect, lifecycle.KillUnreached)
	} else if fault.CodeOf(err) == fault.SandboxNotFound {
		err = s.deleteRemains(ctx, c, id, err)
	}
	if err == nil {
		s.Log.Info("destroyed a sandbox", "sandbox", id, "tenant", c.Tenant, "key", c.KeyID, "job", r.JobID)
	}
	return err
}

// Kill ends a sandbox for good, whether it runs, is paused or is being resumed, and returns once its VM is gone.
func (s *Service) Kill(ctx context.Context, r lifecycle.Record) error {
	ctx = tracker.WithoutWaiting(ctx)
	for destroyed := false; ; {
		now, _, err := tracker.Call(ctx, s.Tracker, r, func(n nodeapi.Node) (struct{}, error) { return struct{}{}, n.Destroy(ctx, r.ID) })
		if code := fault.CodeOf(err); (code == fault.Unavailable || code == fault.SandboxLost) && r.Pool != "" && s.Nodes.Down(ctx, now.NodeID) {
			// With its job stopped, the node ends it if it ever returns.
			err = s.Jobs.Deregister(ctx, cluster.JobID{Tenant: r.Tenant, Name: now.JobID})
		}
		destroyed = destroyed || err == nil
		code := fault.CodeOf(err)
		gone := err == nil || (code == fault.SandboxNotFound && destroyed)
		if r.Pool == "" || (!gone && code != fault.SandboxPaused) {
			return err
		}
		if now.ID == "" { // another kill has ended the record
			return nil
		}
		if r, err = s.end(ctx, now, gone); !errors.Is(err, nomadvar.ErrChanged) {
			return err
		}
	}
}

// end makes the record say that the sandbox is over, so that no mark of a pause can bring it back. It gives nomadvar.ErrChanged
// if a later generation has started, which Kill must then destroy too.
func (s *Service) end(ctx context.Context, r lifecycle.Record, destroyed bool) (lifecycle.Record, error) {
	ctx, cancel := nomadcall.Detach(ctx)
	defer cancel()
	now, err := s.Records.Apply(ctx, r.Tenant, r.ID, lifecycle.Kill{Generation: r.Generation})
	switch {
	case fault.CodeOf(err) == fault.SandboxNotFound:
		return now, nil
	case err == nil && now.Start.NodeID != "":
		s.Nodes.Discard(ctx, now.Start.NodeID, r.ID)
	case err != nil && destroyed && !errors.Is(err, nomadvar.ErrChanged):
		// The VM is gone, but the write failed. The leader ends the record from the node's report, unless the VM left a pause.
		// Only the store's copy of that report will do, since the node may be lost first.
		if _, paused, unknown := s.Tracker.PauseOf(ctx, r); !paused && unknown == nil && s.Tracker.StoreHasEnd(ctx, r) {
			return now, nil
		}
	}
	return now, err
}

// deleteRemains deletes the snapshots that a sandbox's end has spared. If there are none, it returns notFound.
func (s *Service) deleteRemains(ctx context.Context, c auth.Caller, id string, notFound error) error {
	r, err := s.Tracker.LookupEnded(ctx, c, id)
	repo, noStore := s.Store.TenantRepository(c.Tenant)
	if err != nil || noStore != nil || r.KeptUntil().IsZero() {
		return notFound
	}
	count, err := repo.Snapshots.DeleteUnkept(ctx, id)
	if count == 0 && err == nil {
		return notFound
	}
	s.Chores.CollectSoon(ctx, c.Tenant)
	return err
}
