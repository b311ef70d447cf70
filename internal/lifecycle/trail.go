package lifecycle

import "time"

// A restore of Nomad's state sets records back, while the store and the VMs stay as they are. So the store
// keeps its own account of each sandbox, from which a record is mended, or made anew. docs/operating/backup.md has the operator's view.

const (
	// restoredHolder holds a start that was found in the store. No replica does, so it is settled like a dead one's.
	restoredHolder = "restored"
	// AdoptedKey is the KeyID of an adopted sandbox. Nothing says any more who may see it, so only admins do.
	AdoptedKey = "adopted"
)

// Trail is what the store says of one sandbox. What it does not say is zero.
type Trail struct {
	Pause  Pause
	Issue  Issue
	Ending *Ending
	// Newest is the last snapshot of the latest generation that took one.
	Newest Saved
}

// Saved is one snapshot.
type Saved struct {
	ID         string
	Generation int
	Time       time.Time
}

func (t Trail) Ended() bool { return t.Ending != nil }

// Generation is the highest that the sandbox is known to have been given.
func (t Trail) Generation() int {
	return max(t.Issue.Generation, t.Pause.Generation, t.Newest.Generation)
}

// Standing is the latest state that is saved. Its Snapshot is empty if there is none.
func (t Trail) Standing() Pause {
	if t.Newest.ID == "" || (t.Pause.Snapshot != "" && t.Pause.Generation >= t.Newest.Generation) {
		return t.Pause
	}
	pause := Died(t.Newest.Generation, t.Newest.ID, t.Newest.Time, t.Newest.Time)
	pause.Reason = "it was found at this snapshot, with no word of a pause"
	return pause
}

// Ahead reports whether the store knows of something that the record should have, and has not.
// Read the trail first: a generation is written to the record before anything in the store can have it.
func (t Trail) Ahead(r Record) bool {
	// The record may stand at a snapshot for want of a pause that has been marked since.
	marked := r.state == Paused && r.Pause.Lost > 0 && !r.Starting() &&
		t.Pause.Snapshot != "" && t.Pause.Lost == 0 && t.Pause.Generation >= r.Pause.Generation
	return marked || t.Ended() || t.Generation() > r.Issued
}

// Restore brings up to date a record that the trail is ahead of. It leaves the record ended, or paused at the latest
// saved state. If a later VM may be running, the record gets a start that names its node, and whoever settles that asks there.
type Restore struct{ Trail Trail }

func (c Restore) apply(r *Record, _ time.Time) error {
	t := c.Trail
	if !t.Ahead(*r) {
		return ErrRefused
	}
	if t.Ended() {
		*r = EndedAs(*r, *t.Ending)
		return nil
	}
	if pause := t.Standing(); pause.Snapshot != "" && pause.Generation >= r.Generation {
		r.pauseAt(pause)
		r.Generation = pause.Generation
	}
	if t.Generation() <= r.Issued {
		return nil
	}
	// Whether it was to move, and by when, may have changed as well. Paused, it loses nothing.
	r.Move, r.Start = Move{}, Start{}
	if t.Issue.Generation > t.Pause.Generation && t.Issue.Generation == t.Generation() {
		r.Start = Start{Holder: restoredHolder, NodeID: t.Issue.NodeID}
		r.Generation = min(r.Generation, t.Issue.Generation-1) // or that node would take its VM for a stale copy
	}
	r.Issued = t.Generation()
	return nil
}

// Adopted returns r as the record of a sandbox that was found in the store, paused there. Its ports are private.
func Adopted(r Record, pause Pause) Record {
	r.KeyID, r.Ingress.Private = AdoptedKey, true
	r.state, r.Generation, r.Issued, r.Pause = Paused, pause.Generation, pause.Generation, pause
	if pause.Code.Crash() { // its retention must not have run out while nobody could resume it
		r.Pause.Time = r.StartedAt
	}
	return r
}

// JustAdopted reports whether an adopted sandbox's record has yet to name a VM.
func (r Record) JustAdopted() bool {
	return r.KeyID == AdoptedKey && r.AllocID == "" && r.state == Paused
}

// Issue is the last generation that the API gave a sandbox, and the node that it asked to start that.
// The sandbox's record has the same, but that can be set back by a restore of Nomad's state.
type Issue struct {
	Generation int    `json:"generation"`
	NodeID     string `json:"node_id"`
}
