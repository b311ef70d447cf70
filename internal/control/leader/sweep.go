package leader

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/control/idempotency"
	"github.com/yurt-sandbox/yurt/internal/control/nomadvar"
	"github.com/yurt-sandbox/yurt/internal/control/pause"
	"github.com/yurt-sandbox/yurt/internal/control/pool"
	"github.com/yurt-sandbox/yurt/internal/control/records"
	"github.com/yurt-sandbox/yurt/internal/control/refill"
	"github.com/yurt-sandbox/yurt/internal/control/sorted"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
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

func (sw *Sweeper) purgeDead(ctx context.Context, s *pool.Overview) error {
	var errs []error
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
