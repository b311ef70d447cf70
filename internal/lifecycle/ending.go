package lifecycle

import (
	"cmp"
	"time"
)

type Ending struct {
	At     time.Time `json:"at"`
	Code   Reason    `json:"code,omitempty"`
	Reason string    `json:"reason,omitempty"`
	// KeptUntil is when the snapshots that this end spares are deleted.
	KeptUntil time.Time `json:"kept_until,omitzero"`
}

const reasonKilled = "it was destroyed"

// Kill ends a sandbox for good. Its sender has destroyed the VM of that generation, so it is refused while a later one runs.
type Kill struct{ Generation int }

func (c Kill) apply(r *Record, now time.Time) error {
	if r.state == Running && r.Generation != c.Generation {
		return ErrRefused
	}
	r.end(now, Killed, reasonKilled)
	return nil
}

// KillUnreached is the kill of a sandbox whose node is down.
var KillUnreached = ForceEnd{Killed, reasonKilled}

// NoteEnd records that the VM has ended, and left no snapshot to go on from.
type NoteEnd struct {
	Generation int
	At         time.Time
	Code       Reason
	Reason     string
}

func (c NoteEnd) apply(r *Record, _ time.Time) error {
	if r.Generation != c.Generation {
		return ErrRefused
	}
	r.end(c.At, c.Code, c.Reason)
	return nil
}

// Expire ends a crashed sandbox whose retention has run out.
type Expire struct{}

func (Expire) apply(r *Record, now time.Time) error {
	if now.Before(r.KeptUntil()) {
		return ErrRefused
	}
	r.end(now, Expired, r.Pause.Reason+", and nobody resumed it within its pool's retention")
	return nil
}

// EndedAs returns r as a sandbox that has ended. It is for one that is known only from the store, and has no record any more.
func EndedAs(r Record, e Ending) Record {
	r.state, r.Ending = Ended, e
	return r
}

// CodedEnding is r.Ending with a code, which the first release did not store.
func (r Record) CodedEnding(now time.Time) Ending {
	e := r.Ending
	if e.Code == "" && e.Reason == reasonKilled {
		e.Code = Killed
	} else if e.Code == "" {
		e.Code, e.KeptUntil = Lost, now.UTC().Add(r.retention())
	}
	return e
}

func (r Record) retention() time.Duration {
	return *cmp.Or(r.Retention, new(DefaultRetention))
}

func (r *Record) end(at time.Time, why Reason, reason string) {
	at = at.UTC()
	r.state, r.Ending = Ended, Ending{at, why, Clip(reason), KeptUntil(why, at, r.retention())}
	if r.Building != "" {
		r.Ending.KeptUntil = time.Time{}
	}
}

// KeptUntil is when a crashed sandbox ends by itself, or an ended one loses its last unnamed snapshots. It is zero for any other.
func (r Record) KeptUntil() time.Time {
	if r.state == Paused && r.Pause.Code.Crash() {
		return r.Pause.Time.Add(r.retention())
	}
	return r.Ending.KeptUntil
}
