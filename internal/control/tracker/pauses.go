package tracker

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/control/nomadvar"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

// StoreTimeout bounds all the reads of marks for one list or one round, so that a store which hangs holds up neither.
const StoreTimeout = 5 * time.Second

// LastPause reads the mark of a sandbox's latest pause.
func (t *Tracker) LastPause(ctx context.Context, r lifecycle.Record) (_ lifecycle.Pause, found bool, _ error) {
	switch {
	case r.Pool == "": // a job's own sandbox is never paused
	case t.Store != nil:
		ctx, cancel := context.WithTimeout(ctx, nomadcall.Timeout)
		defer cancel()
		pause, found, err := t.Store.Repository(r.Tenant).Markers.Paused(ctx, r.ID)
		if !found && err == nil {
			err = t.CheckStore(ctx, r)
		}
		return pause, found, err
	case r.State() == lifecycle.Paused || r.Generation > 0 || r.Lifecycle.PauseAtTimeout || r.Lifecycle.PauseAfterIdle > 0:
		return lifecycle.Pause{}, false, snapshot.ErrNoStore
	}
	return lifecycle.Pause{}, false, nil
}

// CheckStore fails unless the API's store is the one that the sandbox's node writes to. In another, a missing mark says nothing.
func (t *Tracker) CheckStore(ctx context.Context, r lifecycle.Record) error {
	if r.DataKey == "" {
		return nil
	}
	same, err := t.Store.Repository(r.Tenant).HasKey(ctx, r.DataKey)
	if same || err != nil {
		return err
	}
	return fault.New(fault.Unavailable, "the API does not see the snapshot store of sandbox %s, on node %.8s; "+
		"give `yurt api --store` and every plugin's snapshots block the same store, and check that it is mounted", r.ID, r.NodeID)
}

// PauseOf reports whether the record's generation ended in a pause. If r is stale, the mark is a later generation's.
func (t *Tracker) PauseOf(ctx context.Context, r lifecycle.Record) (_ lifecycle.Pause, paused bool, _ error) {
	pause, found, err := t.LastPause(ctx, r)
	return pause, found && pause.Generation >= r.Generation, err
}

// NotePause writes a node's mark into the record, unless that has moved on, and returns the record.
// The mark is the fact and the record only its copy, so a failure to write is no failure.
func (t *Tracker) NotePause(ctx context.Context, r lifecycle.Record, pause lifecycle.Pause) (lifecycle.Record, error) {
	if pause.Code == lifecycle.Stopped && r.Generation == pause.Generation {
		// If Nomad cannot say why, the sandbox is moved, which loses nothing.
		pause.Code, _ = t.Jobs.WhyStopped(ctx, cluster.JobID{Tenant: r.Tenant, Name: r.JobID}, r.AllocID, r.NodeID, pause.Stopped)
		pause.Reason = lifecycle.StopReasons[pause.Code]
	}
	now, err := t.Records.Apply(ctx, r.Tenant, r.ID, lifecycle.NotePause{Pause: pause})
	if now.ID == "" {
		return r, err
	} else if now.State() == lifecycle.Ended {
		return now, now.ErrEnded()
	}
	if err != nil && !errors.Is(err, nomadvar.ErrChanged) {
		t.Log.Warn("a pause is not yet in its sandbox's record", "sandbox", r.ID, "error", err)
	}
	return now, nil
}

// HasPaused reports whether a VM that is listed as pausing has paused: a node stores the mark before it unlists the VM.
func (t *Tracker) HasPaused(ctx context.Context, r lifecycle.Record, live nodeapi.Sandbox) bool {
	if live.State != nodeapi.Pausing {
		return false
	}
	pause, found, _ := t.LastPause(ctx, r) // if the store cannot say, the node's word stands
	return found && pause.Generation >= live.Generation
}

// PausedInTime reports whether the node marked a pause of the record's generation, and if so notes it in the record.
func (t *Tracker) PausedInTime(ctx context.Context, r lifecycle.Record) (bool, error) {
	pause, paused, err := t.PauseOf(ctx, r)
	if paused {
		_, err = t.NotePause(ctx, r, pause)
	}
	return paused, err
}

// LastState returns the newest snapshot that the sandbox's VM took, or else the one that it was resumed from.
func (t *Tracker) LastState(ctx context.Context, r lifecycle.Record) (_ lifecycle.Pause, found bool, _ error) {
	repo, err := t.Store.TenantRepository(r.Tenant)
	if err != nil {
		return lifecycle.Pause{}, false, nil //nolint:nilerr // Without a store it has none.
	}
	history, err := repo.Snapshots.List(ctx, r.ID)
	i := -1
	for j, info := range history {
		if info.Generation == r.Generation {
			i = j
		}
	}
	if i < 0 {
		i = slices.IndexFunc(history, func(info snapshot.Info) bool { return info.ID == r.ResumedAt })
	}
	if i < 0 || err != nil {
		return lifecycle.Pause{}, false, err
	}
	return lifecycle.Died(r.Generation, history[i].ID, history[i].Time, r.Account.Since), true, nil
}

// MarkDied stores the mark that the sandbox's node could not. Other replicas need it to verify the record.
func (t *Tracker) MarkDied(ctx context.Context, r lifecycle.Record, pause lifecycle.Pause) error {
	if _, marked, err := t.PauseOf(ctx, r); marked || err != nil {
		return err
	}
	repo, err := t.Store.TenantRepository(r.Tenant)
	if err != nil {
		return err
	}
	// A mark proves whose a sandbox is, so it must not rest on the record alone, which a tenant's administrator can forge.
	// The snapshot is the evidence, since only a node can store one.
	if info, err := repo.Snapshots.Get(ctx, pause.Snapshot); err != nil {
		return err
	} else if info.Sandbox != r.ID {
		return lifecycle.NotFound(r.ID)
	}
	return repo.Markers.MarkPaused(ctx, r.ID, pause)
}
