package leader

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"time"

	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/control/idempotency"
	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/control/nomadvar"
	"github.com/yurt-sandbox/yurt/internal/control/pause"
	"github.com/yurt-sandbox/yurt/internal/control/pool"
	"github.com/yurt-sandbox/yurt/internal/control/records"
	"github.com/yurt-sandbox/yurt/internal/control/refill"
	"github.com/yurt-sandbox/yurt/internal/control/tracker"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/sorted"
	"github.com/yurt-sandbox/yurt/internal/spec"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

const sweepEvery = 10 * time.Minute

// Sweeper removes what a replica that died has left half done, and the VMs that no record wants.
type Sweeper struct {
	Records     *records.Mirror
	Pauser      *pause.Controller
	Nodes       *cluster.Nodes
	Pools       *pool.Pools
	Refiller    *refill.Refiller
	Idempotency *idempotency.Keys
	Keys        *auth.Keys
	Store       *snapshot.Store
	Vault       Vault
	Log         *slog.Logger
	// Swept is when the header sets were last swept.
	Swept time.Time

	pending wait.Ages[uint64] // idempotency keys, by their Variable's index
	starts  wait.Ages[lifecycle.Start]
}

// SpareCompleted is how many more completed jobs than slots there may be.
const SpareCompleted = 256

// purgeDead purges the jobs of slots that failed or were stopped. A purge is two Raft writes, while Nomad's garbage collector
// removes any number of jobs in a few. So completed jobs are left to it, unless they pile up and slow every list of jobs.
func (sw *Sweeper) purgeDead(ctx context.Context, s *pool.Overview) error {
	var errs []error
	jobs := sw.Pools.Current.Cached()
	for _, id := range jobs.Completed[:max(0, len(jobs.Completed)-len(jobs.Slots)-SpareCompleted)] {
		errs = append(errs, sw.Pools.Purge(ctx, id))
	}
	for id, sl := range cluster.ByJob(s.Slots) {
		if sl.Stage == cluster.StageDead {
			errs = append(errs, sw.Pools.Purge(ctx, id))
		}
	}
	return errors.Join(errs...)
}

// StopStaleCopies stops the VMs of generations that their records have given up. A replica that stalled in a resume can leave
// one. It stops them by job, since the current VM has the same sandbox id.
func (sw *Sweeper) StopStaleCopies(ctx context.Context, s *pool.Overview) error {
	var errs []error
	for _, vm := range sorted.Map(s.Inventory.Allocs) {
		// A VM of generation 0 that no record names is as a rule a warm slot. But if its task is stopped, it may be the copy
		// that a recovery left behind, whose node no longer has the identity to read the record and end the VM itself.
		if (vm.Generation == 0 && vm.Stopped.IsZero()) || sw.Records.Tagged(vm.AllocID) {
			continue
		}
		r, err := sw.Records.Read(ctx, vm.Tenant, vm.ID)
		if errs = append(errs, err); err != nil || r.Err != nil || r.Index == 0 || r.Value.Owns(vm.Generation) {
			continue
		}
		if later, err := sw.Pauser.FollowLaterCopy(ctx, *r.Value, vm); later {
			errs = append(errs, err)
			continue
		}
		sw.Log.Warn("stopping a stale copy of a sandbox", "tenant", vm.Tenant, "sandbox", vm.ID, "generation", vm.Generation)
		sw.Nodes.Abandon(ctx, vm.NodeID, vm.AllocID)
		errs = append(errs, sw.Pools.Purge(ctx, cluster.JobID{Tenant: vm.Tenant, Name: vm.JobID}))
	}
	return errors.Join(errs...)
}

// settleStarts finishes or undoes the resumes and rewinds whose replicas have died.
func (sw *Sweeper) settleStarts(ctx context.Context, rows []records.Row) error {
	sw.starts.Begin()
	var errs []error
	for _, r := range rows {
		if records.Living(r) && r.Value.Starting() && sw.starts.Age(r.Value.Start) > sw.Pauser.Lease {
			errs = append(errs, sw.Pauser.Settle(ctx, *r.Value))
		}
	}
	return errors.Join(errs...)
}

// removeRequests removes the idempotency keys that have no sandbox and no live holder.
func (sw *Sweeper) removeRequests(ctx context.Context, requests []nomadvar.Row[idempotency.Request]) error {
	if len(requests) == 0 {
		return nil
	}
	inUse := map[nomadvar.Path]bool{}
	for _, r := range sw.Records.All() {
		inUse[sw.Idempotency.Table.Path(r.Tenant, r.Value.Request)] = true
	}
	sw.pending.Begin()
	var errs []error
	for _, r := range requests {
		if inUse[sw.Idempotency.Table.Path(r.Tenant, r.Name)] || (r.Value.SandboxID == "" && sw.pending.Age(r.Index) < 2*sw.Idempotency.Lease) {
			continue
		}
		errs = append(errs, nomadvar.IgnoreChanged(sw.Idempotency.Table.Erase(ctx, r)))
	}
	return errors.Join(errs...)
}

// sweepHeaderSets now and then deletes the sets that no record names and no sandbox uses: those
// of a create whose API died, and those of a plain job's sandbox.
func (sw *Sweeper) sweepHeaderSets(ctx context.Context, s *pool.Overview) error {
	if sw.Swept.IsZero() {
		sw.Swept = time.Now()
	}
	if time.Since(sw.Swept) < sweepEvery {
		return nil
	}
	unsure, err := sw.Pools.UnheardTenants(ctx, s.Allocs, s.Inventory)
	if err != nil {
		return err
	}
	sw.Swept = time.Now()

	inUse, tenants := map[string]bool{}, map[string]bool{}
	for _, r := range sw.Records.All() {
		for _, id := range r.Value.Egress.HeaderSets {
			inUse[id] = true
		}
	}
	for _, sandbox := range s.Inventory.Sandboxes {
		for _, rule := range sandbox.Egress.Headers {
			inUse[rule.Secret] = true
		}
	}
	for _, key := range sw.Keys.Table.All() {
		if !unsure[key.Tenant] {
			tenants[key.Tenant] = true
		}
	}
	for _, r := range sw.Records.Unreadable() { // it may name any set
		delete(tenants, r.Tenant)
	}
	var errs []error
	for tenant := range sorted.Map(tenants) {
		ids, err := sw.Vault.HeaderSetsBefore(ctx, tenant, time.Now().Add(-2*spec.MaxCreateTime))
		errs = append(errs, err)
		for _, id := range ids {
			if !inUse[id] {
				errs = append(errs, sw.Vault.DeleteHeaderSet(ctx, tenant, id))
			}
		}
	}
	return errors.Join(errs...)
}

// pauseAskedWithin is how long the leader waits for a pause. The node goes on with it all the same.
const pauseAskedWithin = time.Second

// StopUnrecorded pauses the VMs that no record names. If the API died in the create, nobody wants such a sandbox; but after a
// restore of Nomad's state it is somebody's work. So a VM is destroyed only if it cannot be saved, or has ended.
func (sw *Sweeper) StopUnrecorded(ctx context.Context, s *pool.Overview) error {
	var errs []error
	for _, vm := range sorted.Map(s.Inventory.Allocs) {
		if vm.Pool == "" || vm.Still || vm.State != nodeapi.Running || sw.Records.Tagged(vm.AllocID) ||
			sw.Refiller.Stages.Age(refill.SlotAtStage{Job: cluster.JobID{Tenant: vm.Tenant, Name: vm.JobID}, Stage: cluster.StageClaimed}) < tracker.RecordGrace {
			continue
		}
		r, err := sw.Records.Read(ctx, vm.Tenant, vm.ID)
		if err == nil && r.Err == nil && (r.Index == 0 || sw.Store != nil && r.Value.JustAdopted()) {
			err = sw.pauseOrphan(ctx, vm)
		}
		if nomadcall.Status(err) != http.StatusForbidden { // a tenant that the API does not serve
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

func (sw *Sweeper) pauseOrphan(ctx context.Context, vm cluster.VM) error {
	if sw.Store == nil {
		sw.Log.Warn("destroying a sandbox whose create never finished", "tenant", vm.Tenant, "sandbox", vm.ID)
		sw.Nodes.Discard(ctx, vm.NodeID, vm.ID)
		return nil
	}
	reading, cancel := context.WithTimeout(ctx, tracker.StoreTimeout)
	defer cancel()
	if _, ended, err := sw.Store.Repository(vm.Tenant).Markers.Ended(reading, vm.ID); err != nil {
		return err
	} else if ended || vm.Unsavable {
		sw.Nodes.Discard(ctx, vm.NodeID, vm.ID)
		return nil
	}
	n, err := sw.Nodes.Client(ctx, vm.NodeID)
	if err != nil {
		return err
	}
	sw.Log.Warn("pausing a sandbox that has no record; `yurt store orphans` will list it", "tenant", vm.Tenant, "sandbox", vm.ID)
	asking, cancel := context.WithTimeout(ctx, pauseAskedWithin)
	defer cancel()
	_, err = n.Pause(asking, nodeapi.PauseRequest{ID: vm.ID, Kind: snapshot.Pause})
	if code := fault.CodeOf(err); asking.Err() == nil && code != fault.SandboxNotFound && code != fault.SandboxPaused {
		return err
	}
	return nil
}
