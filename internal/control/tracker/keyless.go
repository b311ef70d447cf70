package tracker

import (
	"context"

	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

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
