package tracker

import (
	"context"
	"time"

	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/control/records"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/sorted"
)

type Entry struct {
	lifecycle.Record
	// Live is what its node says. It is nil if the sandbox is paused, or if its node or the store did not answer.
	Live *nodeapi.Sandbox
}

// catchUpWith is CatchUp for one tenant, at a cost that does not grow with its paused sandboxes.
func (t *Tracker) catchUpWith(ctx context.Context, tenant string) (cluster.Inventory, error) {
	if err := t.Records.SyncTenant(ctx, tenant); err != nil {
		return cluster.Inventory{}, err
	}
	r, err := t.Nodes.Inventory.Get(ctx)
	if err != nil {
		return cluster.Inventory{}, err
	}
	// A create answers before it announces its record, so read the records of claimed VMs that the mirror lacks.
	unknown := map[string]bool{}
	for id, vm := range r.Sandboxes {
		if vm.Tenant == tenant && vm.Pool != "" && !vm.Still && cluster.StageOf(vm.State) == cluster.StageClaimed && !t.Records.Tagged(vm.AllocID) {
			unknown[id] = true
		}
	}
	return r, t.Records.Refresh(ctx, tenant, unknown)
}

// Select returns a tenant's sandboxes, without those that have ended and the paused ones that s rules out.
// The caller filters and orders the rest.
func (t *Tracker) Select(ctx context.Context, tenant string, s records.Selection) ([]Entry, error) {
	inventory, err := t.catchUpWith(ctx, tenant)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, StoreTimeout)
	defer cancel()
	var entries []Entry
	for _, r := range t.Records.Selected(tenant, s) {
		if r.Building != "" {
			continue
		}
		if entry, alive := t.entry(ctx, *r, inventory); alive {
			entries = append(entries, entry)
		}
	}
	for id, vm := range sorted.Map(inventory.Sandboxes) {
		if r, ok := plainRecord(inventory, id); ok && r.Tenant == tenant {
			entries = append(entries, Entry{r, &vm.Sandbox})
		}
	}
	return entries, nil
}

func (t *Tracker) entry(ctx context.Context, r lifecycle.Record, inventory cluster.Inventory) (_ Entry, alive bool) {
	if r.State() == lifecycle.Paused {
		return Entry{Record: r}, true
	}
	if vm, ok := inventory.Sandboxes[r.ID]; ok && vm.Tenant == r.Tenant && vm.Pool != "" && cluster.StageOf(vm.State) == cluster.StageClaimed && !t.HasPaused(ctx, r, vm.Sandbox) {
		return Entry{r, &vm.Sandbox}, true
	}
	pause, paused, err := t.PauseOf(ctx, r)
	if paused {
		r, _ = r.Apply(lifecycle.NotePause{Pause: pause}, time.Now()) // a record that is further on stands
	}
	return Entry{Record: r}, paused || err != nil || r.Suspect() || !inventory.Answered[r.NodeID]
}
