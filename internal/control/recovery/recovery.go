// Package recovery brings back, on another node, the sandboxes of a node that is down.
//
// Nobody can tell a dead node from one that is cut off and still runs its VMs. So a sandbox is given up only after its
// VM's lease must have lapsed, by which time the node has frozen that VM. docs/internals/recovery.md has the protocol.
package recovery

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/control/nomadvar"
	"github.com/yurt-sandbox/yurt/internal/control/pause"
	"github.com/yurt-sandbox/yurt/internal/control/pool"
	"github.com/yurt-sandbox/yurt/internal/control/records"
	"github.com/yurt-sandbox/yurt/internal/control/refill"
	"github.com/yurt-sandbox/yurt/internal/control/tracker"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/telemetry"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

// Reconciler recovers sandboxes for the leader, on one goroutine. It times leases in memory, so a new leader waits anew.
type Reconciler struct {
	Fences   *nomadvar.Table[Fence]
	Records  *records.Mirror
	Tracker  *tracker.Tracker
	Pauser   *pause.Controller
	Nodes    *cluster.Nodes
	Pools    *pool.Pools
	Refiller *refill.Refiller
	Log      *slog.Logger

	waits wait.Ages[leaseWait]
}

// LostFor is how long a lost sandbox waits for its node. No timeout is longer.
const LostFor = 24 * time.Hour

var recoveries = telemetry.API.Counter("yurt_recoveries_total",
	"Sandboxes whose node went down, by what came of them: recovered, lost or found.", "tenant", "outcome")

// Fence is an empty Variable for one tenant and node. While it exists, the node renews a VM's lease only after reading that
// sandbox's record. docs/internals/recovery.md has the protocol.
type Fence struct{}

// leaseWait identifies one wait for a lease to lapse. It has the fence's index, so the wait restarts if the fence was removed.
type leaseWait struct {
	id    string
	since int64
	fence uint64
}

// Round takes each running sandbox whose node is down one step towards another node, or back to its own.
func (rc *Reconciler) Round(ctx context.Context, s *pool.Overview, rows []records.Row) error {
	if !rc.Fences.Trusted() {
		if _, err := rc.Fences.Poll(ctx, 0); err != nil {
			return err
		}
	}
	rc.waits.Begin()
	reading, cancel := context.WithTimeout(ctx, 2*nomadcall.Timeout)
	defer cancel()
	needed := map[nomadvar.Path]bool{}
	var errs []error
	for _, stored := range rows {
		r := *stored.Value
		if !records.Living(stored) || r.State() != lifecycle.Running || (!r.Suspect() && !rc.stranded(s, r)) {
			continue
		}
		if r.Recoverable() {
			needed[rc.Fences.Path(r.Tenant, r.NodeID)] = true
		}
		errs = append(errs, records.IgnoreOvertaken(rc.Step(reading, s, r)))
	}
	for _, f := range rc.Fences.All() {
		if !needed[rc.Fences.Path(f.Tenant, f.Name)] {
			errs = append(errs, nomadvar.IgnoreChanged(rc.Fences.Erase(ctx, f)))
		}
	}
	return errors.Join(append(errs, rc.PurgeStranded(ctx, s, rows))...)
}

// stranded reports whether Nomad has given up the sandbox's node, or has forgotten it.
func (rc *Reconciler) stranded(s *pool.Overview, r lifecycle.Record) bool {
	if h, known := rc.Nodes.Hosts.Cached()[r.NodeID]; known {
		return !h.Up
	}
	alloc := s.Allocs[r.AllocID]
	return alloc == nil || alloc.ClientStatus == nomad.AllocClientStatusUnknown
}

// AwaitsRecovery reports whether r may yet be recovered, so that the reaper does not end it for having no allocation.
func (rc *Reconciler) AwaitsRecovery(s *pool.Overview, r lifecycle.Record) bool {
	return r.Recoverable() && !r.Suspicion.Lost && (r.Suspect() || rc.stranded(s, r))
}

// Step takes one sandbox whose node is down, or was, one step further.
func (rc *Reconciler) Step(ctx context.Context, s *pool.Overview, r lifecycle.Record) error {
	if vm, listed := s.Inventory.Allocs[r.AllocID]; listed && vm.ID == r.ID {
		return rc.suspect(ctx, r, lifecycle.Suspicion{}, "found")
	}
	switch {
	case r.Starting():
		return nil
	case r.Lost() && time.Since(r.Suspicion.Since) > LostFor:
		// A node that is cut off from Nomad can still reach the store, and pause the sandbox.
		if paused, err := rc.Tracker.PausedInTime(ctx, r); paused || err != nil {
			return err
		}
		if err := rc.Pauser.CheckCurrent(ctx, r, lifecycle.Issue{}); err != nil {
			return err
		}
		return rc.Pauser.ForceEnd(ctx, r, lifecycle.ForceEnd{Code: lifecycle.NodeDown, Reason: "its node did not come back"})
	case r.Lost():
		return nil
	case r.Recoverable():
		return rc.awaitLapse(ctx, r)
	}
	if paused, err := rc.Tracker.PausedInTime(ctx, r); paused || err != nil {
		return err
	}
	return rc.suspect(ctx, r, lifecycle.Suspicion{Since: time.Now().UTC(), Lost: true}, "lost")
}

// awaitLapse recovers a sandbox over several rounds. It writes the fence and then a Suspicion into the record, so that the node
// stops renewing the VM's lease; a node that is cut off cannot renew it either. Once the lease must have lapsed, the VM is
// frozen or dead, and the record becomes paused at the last saved state, for package drain to resume.
func (rc *Reconciler) awaitLapse(ctx context.Context, r lifecycle.Record) error {
	f, err := rc.Fences.Recall(ctx, r.Tenant, r.NodeID)
	if err == nil && f.Index == 0 {
		f, err = rc.Fences.Save(ctx, f)
	}
	switch {
	case err != nil:
		return err
	case !r.Suspect():
		return rc.suspect(ctx, r, lifecycle.Suspicion{Since: time.Now().UTC()}, "")
	case rc.waits.Age(leaseWait{r.ID, r.Suspicion.Since.UnixNano(), f.Index}) < rc.Nodes.Outlast(r.RecoverAfter):
		return nil
	}
	if now, err := rc.Fences.Read(ctx, r.Tenant, r.NodeID); err != nil || now.Index != f.Index {
		return err
	}
	if paused, err := rc.Tracker.PausedInTime(ctx, r); paused || err != nil {
		return err
	}
	// The VM may have been killed, or have timed out, just before its node went down.
	if report, reported, err := rc.Tracker.ReportOf(ctx, r); err != nil {
		return err
	} else if reported && !report.Paused {
		_, err = rc.apply(ctx, r, "", lifecycle.NoteEnd{Generation: r.Generation, At: report.Time, Code: report.Code, Reason: report.Reason})
		return err
	}
	pause, found, err := rc.Tracker.LastState(ctx, r)
	if err != nil {
		return err
	} else if !found {
		return rc.suspect(ctx, r, lifecycle.Suspicion{Since: r.Suspicion.Since, Lost: true}, "lost")
	}
	if r, err = rc.apply(ctx, r, "recovered", lifecycle.Recover{Generation: r.Generation, Was: r.Suspicion, Pause: pause}); err != nil {
		return err
	}
	return errors.Join(rc.Tracker.MarkDied(ctx, r, r.Pause), rc.Pools.Purge(ctx, cluster.JobID{Tenant: r.Tenant, Name: r.JobID}))
}

func (rc *Reconciler) suspect(ctx context.Context, r lifecycle.Record, to lifecycle.Suspicion, outcome string) error {
	if to == r.Suspicion {
		return nil
	}
	_, err := rc.apply(ctx, r, outcome, lifecycle.SetSuspicion{Generation: r.Generation, Was: r.Suspicion, To: to})
	return err
}

// apply counts and logs the outcome, if there is one.
func (rc *Reconciler) apply(ctx context.Context, r lifecycle.Record, outcome string, change lifecycle.Change) (lifecycle.Record, error) {
	now, err := rc.Records.Apply(ctx, r.Tenant, r.ID, change)
	if err == nil && outcome != "" {
		recoveries.WithLabelValues(r.Tenant, outcome).Inc()
		rc.Log.Warn("a sandbox whose node went down is "+outcome, "tenant", r.Tenant, "sandbox", r.ID, "node", r.NodeID)
	}
	return now, err
}

// PurgeStranded stops the jobs on nodes that are down, unless a record names them. It skips a node that an unsettled start
// names, since any slot there may turn out to be that start's VM.
func (rc *Reconciler) PurgeStranded(ctx context.Context, s *pool.Overview, rows []records.Row) error {
	var errs []error
	for id, sl := range cluster.ByJob(s.Slots) {
		if sl.Stage != cluster.StageStranded || rc.Refiller.Age(sl) < tracker.RecordGrace || rc.Records.Tagged(sl.AllocID) {
			continue
		}
		if !slices.ContainsFunc(rows, func(r records.Row) bool { return r.Value.Start.NodeID == sl.NodeID }) {
			errs = append(errs, rc.Pools.Purge(ctx, id))
		}
	}
	return errors.Join(errs...)
}
