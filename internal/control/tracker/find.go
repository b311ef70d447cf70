// Package tracker answers "where is this sandbox now?"
//
// A record can be out of date, since a node pauses and ends VMs without asking the API. So the tracker asks the node that the
// record names. If that does not have the VM, it looks in the store for the mark that a node leaves at each pause, and brings
// the record up to date. It calls a sandbox ended only on evidence, and never because nobody answers.
package tracker

import (
	"cmp"
	"context"
	"log/slog"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/control/pool"
	"github.com/yurt-sandbox/yurt/internal/control/records"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/sorted"
)

// Tracker finds sandboxes, and what has become of them. It is safe for concurrent use.
type Tracker struct {
	Records *records.Mirror
	Nodes   *cluster.Nodes
	Jobs    *cluster.Jobs
	Pools   *pool.Pools
	Store   *snapshot.Store
	Log     *slog.Logger
	// Lookups limits the calls to Nomad that requests without a key cause.
	Lookups *nomadcall.Limiter

	// owners has, by sandbox id, the tenant that a node has confirmed. A miss costs one call to a node.
	owners *lru.Cache[string, string]
}

const maxOwners = 100_000

// New completes a Tracker whose exported fields, other than Lookups, are set.
func New(t *Tracker) *Tracker {
	t.Lookups = nomadcall.NewLimiter(t.refresh)
	t.owners, _ = lru.New[string, string](maxOwners) // it fails only for a size below 1
	return t
}

// Find returns the record of a sandbox of any tenant. For a sandbox that this replica has served
// before it makes no call, so the sandbox may have paused, moved or ended since.
func (t *Tracker) Find(ctx context.Context, id string) (lifecycle.Record, error) {
	if !snapshot.ValidSandbox(id) {
		return lifecycle.Record{}, lifecycle.NotFound(id)
	}
	if r, ok := plainRecord(t.Nodes.Inventory.Cached(), id); ok {
		return r, nil
	}
	rows := t.Records.Cached(id)
	if len(rows) == 0 {
		var err error
		if rows, err = t.Records.Lookup(ctx, id); err != nil {
			return lifecycle.Record{}, err
		}
	}
	if len(rows) > 0 {
		return t.Verified(ctx, rows)
	}
	inventory, err := t.Nodes.Inventory.Get(ctx)
	if err != nil {
		return lifecycle.Record{}, err
	}
	if r, ok := plainRecord(inventory, id); ok {
		return r, nil
	}
	return lifecycle.Record{}, lifecycle.NotFound(id)
}

// plainRecord returns a record for the sandbox of a plain job.
func plainRecord(inventory cluster.Inventory, id string) (lifecycle.Record, bool) {
	vm, ok := inventory.Sandboxes[id]
	return NewRecord(vm.Sandbox, vm.NodeID), ok && vm.Pool == "" && vm.State == nodeapi.Running
}

// Verified returns the record, among rows of one name, whose tenant the sandbox's node or a pause mark confirms.
// Whoever administers one namespace can write Variables there, and must not gain another tenant's sandbox by naming it.
func (t *Tracker) Verified(ctx context.Context, rows []records.Row) (lifecycle.Record, error) {
	failure := lifecycle.NotFound(rows[0].Name)
	for _, r := range rows {
		if r.Err != nil {
			failure = r.Err
			continue
		}
		if !records.Living(r) {
			continue
		}
		if owner, known := t.owners.Get(r.Name); known && owner == r.Tenant {
			return *r.Value, nil
		}
		if err := t.verify(ctx, *r.Value); err == nil {
			t.owners.Add(r.Name, r.Tenant)
			return *r.Value, nil
		} else if fault.CodeOf(err) != fault.SandboxNotFound {
			failure = err
		}
	}
	return lifecycle.Record{}, failure
}

// verify gives SandboxNotFound unless a node says, or has said, that the sandbox is the record's tenant's.
func (t *Tracker) verify(ctx context.Context, r lifecycle.Record) error {
	s, err := t.Nodes.Describe(ctx, r.NodeID, r.ID)
	if err == nil && s.Tenant == r.Tenant {
		return nil
	}
	_, marked, unknown := t.LastPause(ctx, r)
	if marked {
		return nil
	}
	if fault.CodeOf(err) == fault.SandboxNotFound && unknown == nil {
		if _, ended := t.asEnded(ctx, r); !ended {
			return t.errVanished(ctx, r)
		}
	}
	if err == nil || fault.CodeOf(err) == fault.SandboxNotFound {
		return cmp.Or(unknown, lifecycle.NotFound(r.ID))
	}
	return err
}

// Known returns the records in memory, of all tenants. With fresh, it first catches up with
// Nomad and the nodes. The records are not verified: pass an id to Find before serving its sandbox.
func (t *Tracker) Known(ctx context.Context, fresh bool) ([]lifecycle.Record, error) {
	if fresh { // anybody can cause this, with a wrong signature
		mayAsk, err := t.Lookups.Take(ctx, nomadcall.RelistCost)
		if mayAsk {
			_, err = t.CatchUp(ctx)
		}
		if err != nil {
			return nil, err
		}
	}
	inventory := t.Nodes.Inventory.Cached()
	var known []lifecycle.Record
	for _, r := range t.Records.All() {
		if records.Living(r) {
			known = append(known, *r.Value)
		}
	}
	for id := range sorted.Map(inventory.Sandboxes) {
		if r, ok := plainRecord(inventory, id); ok {
			known = append(known, r)
		}
	}
	return known, nil
}

// CatchUp lists all tenants' records anew, and then asks every node what it runs. Its cost grows with the records.
func (t *Tracker) CatchUp(ctx context.Context) (cluster.Inventory, error) {
	if _, err := t.Records.Relists.Get(ctx); err != nil {
		return cluster.Inventory{}, err
	}
	return t.Nodes.Inventory.Get(ctx)
}

// Creator returns the id of the key that made a sandbox, or "" if that has no record.
func (t *Tracker) Creator(ctx context.Context, tenant, id string) (string, error) {
	if r, found := t.Records.Get(tenant, id); found && r.Err == nil {
		return r.Value.KeyID, nil
	}
	r, err := t.Records.Reload(ctx, tenant, id)
	if fault.CodeOf(err) == fault.SandboxNotFound {
		r, _, err = t.findEnded(ctx, tenant, id)
	}
	return r.KeyID, err
}

// LookupEnded finds one of the caller's sandboxes that has ended.
func (t *Tracker) LookupEnded(ctx context.Context, c auth.Caller, id string) (lifecycle.Record, error) {
	r, found, err := t.findEnded(ctx, c.Tenant, id)
	if err == nil && (!found || !c.Sees(r.KeyID, r.Pool) || r.Building != "") {
		return lifecycle.Record{}, lifecycle.NotFound(id)
	}
	return r, err
}

// Lookup finds one of the caller's sandboxes. One that it does not see looks like one that does not exist.
func (t *Tracker) Lookup(ctx context.Context, c auth.Caller, id string) (lifecycle.Record, error) {
	r, err := t.Find(ctx, id)
	if err == nil {
		err = c.Reaches(r)
	} else if suspect, found := t.Records.Suspect(c.Tenant, id); found {
		err = cmp.Or(c.Reaches(suspect), suspect.Silence())
	} else if fault.CodeOf(err) == fault.SandboxNotFound {
		if ended, unknown := t.LookupEnded(ctx, c, id); unknown == nil {
			err = ended.ErrEnded()
		}
	}
	if err != nil {
		return lifecycle.Record{}, err
	}
	return r, nil
}

// CallAs finds one of the caller's sandboxes, and makes a call to its node. It never wakes the sandbox.
func CallAs[T any](ctx context.Context, t *Tracker, c auth.Caller, id string, call func(nodeapi.Node) (T, error)) (r lifecycle.Record, answer T, err error) {
	if r, err = t.Lookup(ctx, c, id); err != nil {
		return r, answer, err
	}
	return Call(ctx, t, r, call)
}

// refresh takes in the records that have changed, and the sandboxes of plain jobs, which have none.
func (t *Tracker) refresh(ctx context.Context, after uint64) (uint64, error) {
	index, err := t.Records.Poll(ctx, after)
	if err == nil {
		_, err = t.Nodes.Inventory.Get(ctx)
	}
	return index, err
}

// Locate is Find for a request that has shown no key.
func (t *Tracker) Locate(ctx context.Context, id string) (lifecycle.Record, error) {
	remembered := func() bool {
		_, plain := plainRecord(t.Nodes.Inventory.Cached(), id)
		return plain || len(t.Records.Cached(id)) > 0
	}
	if snapshot.ValidSandbox(id) && !remembered() {
		if mayAsk, err := t.Lookups.Take(ctx, 1); err != nil {
			return lifecycle.Record{}, err
		} else if !mayAsk && !remembered() {
			return lifecycle.Record{}, lifecycle.NotFound(id)
		}
	}
	return t.Find(ctx, id)
}

// LimitPaused is called before traffic is sent to a sandbox. Each request for a paused sandbox reloads its record from
// Nomad, and public ports need no key, so Lookups limits those reads. Past the limit it gives fault.SandboxPaused from memory.
func (t *Tracker) LimitPaused(ctx context.Context, r lifecycle.Record) error {
	rests := func(r lifecycle.Record) bool {
		return r.State() == lifecycle.Paused && !r.Lifecycle.WakeOnRequest && !r.Starting() && !r.InTransit()
	}
	if !rests(r) {
		return nil
	}
	mayAsk, err := t.Lookups.Take(ctx, 1)
	if err == nil && !mayAsk && rests(t.Records.Newest(r)) {
		return lifecycle.ErrPaused(r.ID)
	}
	return err
}
