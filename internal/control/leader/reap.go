package leader

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"golang.org/x/sync/errgroup"

	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/control/collect"
	"github.com/yurt-sandbox/yurt/internal/control/events"
	"github.com/yurt-sandbox/yurt/internal/control/nomadvar"
	"github.com/yurt-sandbox/yurt/internal/control/pause"
	"github.com/yurt-sandbox/yurt/internal/control/pool"
	"github.com/yurt-sandbox/yurt/internal/control/records"
	"github.com/yurt-sandbox/yurt/internal/control/recovery"
	"github.com/yurt-sandbox/yurt/internal/control/tracker"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/sorted"
)

// Reaper finds out how VMs have ended, and hands the sandboxes that are over from their records to the store.
type Reaper struct {
	Records   *records.Mirror
	Ledgers   *events.Ledgers
	Tracker   *tracker.Tracker
	Pauser    *pause.Controller
	Nodes     *cluster.Nodes
	Recovery  *recovery.Reconciler
	Collector *collect.Collector
	Store     *snapshot.Store
	Vault     Vault
	Log       *slog.Logger

	unremoved []records.Row        // ended in this round, with events that are yet to be published
	safes     sync.Map             // tenant to *snapshot.Safe
	prepared  map[string]time.Time // by tenant, when its safe was last prepared
}

// RemoveRecords brings up to date the records whose VMs are gone, and removes those that have ended.
func (rp *Reaper) RemoveRecords(ctx context.Context, s *pool.Overview, rows []records.Row) error {
	reading, cancel := context.WithTimeout(ctx, tracker.StoreTimeout)
	defer cancel()
	var errs []error
	for _, r := range rows {
		alloc := s.Allocs[r.Value.AllocID]
		_, listed := s.Inventory.Sandboxes[r.Name]
		var err error
		switch {
		case !records.Living(r):
			if !listed && (alloc == nil || alloc.DesiredStatus != nomad.AllocDesiredStatusRun) {
				err = rp.remove(reading, r)
			}
		case r.Value.State() == lifecycle.Paused:
			err = rp.expire(ctx, r)
		// A task that Nomad has stopped goes on for as long as its node is saving it.
		case alloc == nil && !listed && !rp.Recovery.AwaitsRecovery(s, *r.Value):
			err = rp.conclude(reading, s, r)
		}
		errs = append(errs, records.IgnoreOvertaken(err))
	}
	return errors.Join(errs...)
}

// conclude finds out what became of a running sandbox whose allocation is over. It ends the sandbox only if the node has
// reported its end, or if nothing was saved. A sandbox that has merely vanished is paused at its last saved state.
func (rp *Reaper) conclude(ctx context.Context, s *pool.Overview, stored records.Row) error {
	r := *stored.Value
	if paused, err := rp.Tracker.PausedInTime(ctx, r); paused || err != nil {
		return err
	}
	report, reported, err := rp.Tracker.ReportOf(ctx, r)
	switch sl := s.Slots[cluster.JobID{Tenant: r.Tenant, Name: r.JobID}]; {
	case err != nil:
		return err
	case reported && !report.Paused:
		return rp.endAndRemove(ctx, stored, lifecycle.NoteEnd{Generation: r.Generation, At: report.Time, Code: report.Code, Reason: report.Reason})
	case !s.Inventory.Answered[r.NodeID] || r.Starting() || (sl != nil && sl.Stage == cluster.StageUnplaced):
		return nil
	}
	if err := rp.Pauser.CheckCurrent(ctx, r, lifecycle.Issue{}); err != nil {
		return err
	}
	const reason = "its node no longer has it, and does not say why"
	pause, saved, err := rp.Tracker.LastState(ctx, r)
	if err != nil {
		return err
	} else if !saved {
		return rp.endAndRemove(ctx, stored, lifecycle.NoteEnd{Generation: r.Generation, At: time.Now(), Code: lifecycle.Lost, Reason: reason})
	}
	if pause.Code, pause.Reason = lifecycle.Lost, reason; reported { // it was paused, and only the mark is missing
		pause.Code, pause.Reason, pause.Lost = report.Code, report.Reason, report.Lost
	}
	if err := rp.Tracker.MarkDied(ctx, r, pause); err != nil {
		return err
	}
	_, err = rp.Tracker.NotePause(ctx, r, pause)
	return err
}

// expire ends a crashed sandbox whose retention has run out.
func (rp *Reaper) expire(ctx context.Context, r records.Row) error {
	until := r.Value.KeptUntil()
	if until.IsZero() || time.Now().Before(until) || r.Value.Starting() {
		return nil
	}
	if err := rp.Pauser.CheckCurrent(ctx, *r.Value, lifecycle.Issue{}); err != nil {
		return err
	}
	return rp.endAndRemove(ctx, r, lifecycle.Expire{})
}

// endAndRemove applies end and removes the record. It gives nomadvar.ErrChanged if the record has changed since r was read.
func (rp *Reaper) endAndRemove(ctx context.Context, r records.Row, end lifecycle.Change) error {
	// End the record before deleting its header sets: a fork keeps a set only if it finds the parent's record alive.
	ended, err := r.Value.Apply(end, time.Now())
	if err != nil {
		return err
	}
	r.Value = &ended
	if r, err = rp.Records.SaveQuietly(ctx, r); err != nil {
		return err
	}
	return rp.remove(ctx, r)
}

// remove hands an ended sandbox over from its record to the store, once its events are published.
func (rp *Reaper) remove(ctx context.Context, r records.Row) error {
	if !rp.Ledgers.HasEventsOf(r) {
		rp.unremoved = append(rp.unremoved, r)
		return nil
	}
	if rp.Store != nil && records.Belongs(r) {
		if err := rp.MarkEnded(ctx, *r.Value); err != nil {
			return err
		}
		rp.Collector.Soon(r.Tenant)
	}
	unused, err := rp.Records.UnusedHeaderSets(ctx, r.Tenant, r.Value.Egress.HeaderSets)
	for _, id := range unused {
		err = errors.Join(err, rp.Vault.DeleteHeaderSet(ctx, r.Tenant, id))
	}
	if err != nil {
		return err
	}
	return rp.Records.Erase(ctx, r)
}

// MarkEnded stores a sandbox's end, with its metadata under the tenant's key.
func (rp *Reaper) MarkEnded(ctx context.Context, r lifecycle.Record) error {
	repo := rp.Store.Repository(r.Tenant)
	if len(r.Metadata) == 0 {
		return repo.Markers.MarkEnded(ctx, tracker.EndingNote(r))
	}
	safe, err := rp.safe(ctx, r.Tenant)
	if err != nil {
		return err
	}
	return safe.MarkEnded(ctx, tracker.EndingNote(r))
}

// removePublished removes the ended records that waited for their events to be published.
func (rp *Reaper) removePublished(ctx context.Context) error {
	ended := rp.unremoved
	rp.unremoved = nil
	ctx, cancel := context.WithTimeout(ctx, tracker.StoreTimeout)
	defer cancel()
	var removals errgroup.Group
	removals.SetLimit(nomadvar.ParallelReads)
	for _, r := range ended {
		if r, found := rp.Records.Get(r.Tenant, r.Name); found && r.Err == nil && rp.Ledgers.HasEventsOf(r) {
			removals.Go(func() error { return nomadvar.IgnoreChanged(rp.remove(ctx, r)) })
		}
	}
	return removals.Wait()
}

const (
	// safeKeyWithin keeps a tenant's slow Vault from holding up the leader.
	safeKeyWithin    = 2 * time.Second
	prepareSafeEvery = time.Minute
)

// safe is where the leader seals the metadata of a tenant's ended sandboxes.
func (rp *Reaper) safe(ctx context.Context, tenant string) (*snapshot.Safe, error) {
	if known, ok := rp.safes.Load(tenant); ok {
		return known.(*snapshot.Safe), nil
	}
	key, err := rp.Vault.TokenKey(ctx, tenant)
	if err != nil {
		return nil, err
	}
	safe := rp.Store.Repository(tenant).Safe(key, func(ctx context.Context, dataKey string) (snapshot.SafeKey, error) {
		return rp.safeKey(ctx, nodeapi.SafeKeyRequest{Tenant: tenant, DataKey: dataKey})
	})
	rp.safes.Store(tenant, safe)
	return safe, nil
}

// safeKey asks the nodes that already host the tenant, and starts no VM for it. Every failure is fault.Unsupported, since a
// sandbox must be able to end without its tenant's key.
func (rp *Reaper) safeKey(ctx context.Context, request nodeapi.SafeKeyRequest) (snapshot.SafeKey, error) {
	ctx, cancel := context.WithTimeout(ctx, safeKeyWithin)
	defer cancel()
	asked := map[string]bool{}
	for _, vm := range sorted.Map(rp.Nodes.Inventory.Cached().Sandboxes) {
		if vm.Tenant != request.Tenant || asked[vm.NodeID] {
			continue
		}
		asked[vm.NodeID] = true
		if n, err := rp.Nodes.Client(ctx, vm.NodeID); err != nil {
			continue
		} else if key, err := n.SafeKey(ctx, request); err == nil {
			return key, nil
		}
	}
	return snapshot.SafeKey{}, fault.New(fault.Unsupported, "no node has the key of tenant %q", request.Tenant)
}

// PrepareSafes stores each tenant's public key while some node hosts the tenant. The key is needed when the tenant's last
// sandbox has ended, and by then no node can supply it.
func (rp *Reaper) PrepareSafes(ctx context.Context, r cluster.Inventory) {
	if rp.Store == nil || rp.Vault == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, safeKeyWithin)
	defer cancel()
	for _, vm := range sorted.Map(r.Sandboxes) {
		if vm.DataKey == "" || ctx.Err() != nil || time.Since(rp.prepared[vm.Tenant]) < prepareSafeEvery {
			continue
		}
		if rp.prepared == nil {
			rp.prepared = map[string]time.Time{}
		}
		rp.prepared[vm.Tenant] = time.Now()
		safe, err := rp.safe(ctx, vm.Tenant)
		if err == nil {
			err = safe.Prepare(ctx)
		}
		if err != nil {
			rp.Log.Debug("cannot store a tenant's public key yet", "tenant", vm.Tenant, "error", err)
		}
	}
}
