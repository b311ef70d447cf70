package catalog

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

// A restore of Nomad's state sets records back, while the store and the VMs stay as they are.
// This file brings such a record up to date. docs/backup.md has the operator's view.

const (
	// restoredHolder holds a start that was found in the store. No replica does, so it is settled like a dead one's.
	restoredHolder = "restored"
	// registersWithin is how long a live node takes to notice, by a heartbeat, that Nomad does not know it.
	registersWithin = 2 * time.Minute
)

// trail is what the store says of one sandbox.
type trail struct {
	snapshot.Progress
	// newest is the last snapshot of the latest generation that took one. It is zero if none was found, or looked for.
	newest snapshot.Info
}

// readTrail lists the snapshots only if the notes leave room for doubt about r.
func readTrail(ctx context.Context, shelf *snapshot.Shelf, r Record) (t trail, err error) {
	if t.Progress, err = shelf.Progress(ctx, r.ID); err != nil {
		return t, err
	}
	if t.ended() || (t.Issue.Generation > 0 && t.Issue.Generation == r.Issued && t.Pause.Generation <= r.Issued) {
		return t, nil
	}
	history, err := shelf.List(ctx, r.ID)
	t.addSnapshots(history)
	return t, err
}

func (t *trail) addSnapshots(oldestFirst []snapshot.Info) {
	for _, info := range oldestFirst {
		if info.Generation >= t.newest.Generation {
			t.newest = info
		}
	}
}

func (t trail) ended() bool { return t.Ending.Sandbox != "" }

// generation is the highest that the sandbox is known to have been given.
func (t trail) generation() int {
	return max(t.Issue.Generation, t.Pause.Generation, t.newest.Generation)
}

// standing is the latest state that is saved. Its Snapshot is empty if there is none.
func (t trail) standing() snapshot.Paused {
	if t.newest.ID == "" || (t.Pause.Snapshot != "" && t.Pause.Generation >= t.newest.Generation) {
		return t.Pause
	}
	pause := snapshot.Died(t.newest.Generation, t.newest.ID, t.newest.Time, t.newest.Time)
	pause.Reason = "it was found at this snapshot, with no word of a pause"
	return pause
}

// ahead reports whether the store knows of something that the record should have, and has not.
// Read the trail first: a generation is written to the record before anything in the store can have it.
func (t trail) ahead(r Record) bool {
	// The record may stand at a snapshot for want of a pause that has been marked since.
	marked := r.State == Paused && r.Pause.Lost > 0 && !r.starting() &&
		t.Pause.Snapshot != "" && t.Pause.Lost == 0 && t.Pause.Generation >= r.Pause.Generation
	return marked || t.ended() || t.generation() > r.Issued
}

// applyTo leaves the record ended, or paused at the latest saved state. If a later VM may be running,
// the record has a start that names its node, and whoever settles that asks there.
func (t trail) applyTo(r *Record) {
	if t.ended() {
		r.State, r.Ending = Ended, endedRecord(r.Tenant, t.Ending).Ending
		return
	}
	if pause := t.standing(); pause.Snapshot != "" && pause.Generation >= r.Generation {
		r.standAt(pause)
		r.Generation = pause.Generation
	}
	if t.generation() <= r.Issued {
		return
	}
	// Whether it was to move, and by when, may have changed as well. Paused, it loses nothing.
	r.Move, r.Start = Move{}, Start{}
	if t.Issue.Generation > t.Pause.Generation && t.Issue.Generation == t.generation() {
		r.Start = Start{Holder: restoredHolder, NodeID: t.Issue.NodeID}
		r.Generation = min(r.Generation, t.Issue.Generation-1) // or that node would take its VM for a stale copy
	}
	r.Issued = t.generation()
}

// applyTrail brings a record up to date. It reports false, and writes nothing, if that is.
func (c *Catalog) applyTrail(ctx context.Context, r Record, t trail) (_ Record, changed bool, _ error) {
	if !t.ahead(r) {
		return r, false, nil
	}
	r, err := c.amend(ctx, r.Tenant, r.ID, func(now *Record) error {
		if !t.ahead(*now) {
			return errChanged
		}
		t.applyTo(now)
		return nil
	})
	if errors.Is(err, errChanged) {
		return r, false, nil
	} else if err == nil {
		c.log.Warn("a record was behind the store, as after a restore of Nomad's state", "tenant", r.Tenant, "sandbox", r.ID, "generation", r.Issued)
	}
	return r, err == nil, err
}

// checkCurrent comes before anything that goes by where a record stands. It gives
// errChanged if the record was behind the store, and has been brought up to date.
// seen is a VM of the sandbox that a node has listed, or zero.
func (c *Catalog) checkCurrent(ctx context.Context, r Record, seen snapshot.Issue) error {
	var t trail
	if c.store != nil {
		reading, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		var err error
		if t, err = readTrail(reading, c.store.Shelf(r.Tenant), r); err != nil {
			return err
		}
	}
	if seen.Generation > t.Issue.Generation {
		t.Issue = seen
	}
	r, changed, err := c.applyTrail(ctx, r, t)
	if err == nil && changed && r.State != Ended && r.starting() {
		err = c.settle(ctx, r)
	}
	if err == nil && changed {
		return errChanged
	}
	return err
}

// Outdated reports whether a record was behind the store. It has then been brought up to date.
func (c *Catalog) Outdated(ctx context.Context, r Record) (bool, error) {
	err := c.checkCurrent(ctx, r, snapshot.Issue{})
	if errors.Is(err, errChanged) {
		return true, nil
	}
	return false, err
}

// followLaterCopy makes a VM the sandbox if its record has never heard of its generation. It reports whether that is so.
func (c *Catalog) followLaterCopy(ctx context.Context, r Record, h hosted) (later bool, _ error) {
	if r.State == Ended || h.Generation <= r.Issued {
		return false, nil
	}
	if err := c.checkCurrent(ctx, r, snapshot.Issue{Generation: h.Generation, NodeID: h.nodeID}); !errors.Is(err, errChanged) && fault.CodeOf(err) != fault.SandboxNotFound {
		return true, err
	}
	return true, nil
}

// forgotten reports whether Nomad has no such node, and has had none for so long that one which
// was only missing from a backup would have registered again. A start there must not wait for ever.
func (c *Catalog) forgotten(ctx context.Context, nodeID string) bool {
	if _, known := c.hosts.cached()[nodeID]; known {
		return false
	}
	if _, _, err := c.nomad.Nodes().Info(nodeID, query(ctx, "")); statusOf(err) != http.StatusNotFound {
		return false
	}
	since, _ := c.missing.LoadOrStore(nodeID, time.Now())
	return time.Since(since.(time.Time)) >= c.outlast(registersWithin)
}
