package lifecycle

import (
	"errors"
	"slices"
	"time"
)

// Change is something that happens to a sandbox. Each carries what its sender had seen of the
// record, so that a change which another has overtaken is refused.
type Change interface {
	apply(r *Record, now time.Time) error
}

// ErrRefused means that the record has moved on. The sender should read it again, and decide anew.
var ErrRefused = errors.New("the sandbox's record does not allow the change")

var (
	withVM     = []Phase{PhaseRunning, PhaseSuspect, PhaseLost}
	atRest     = []Phase{PhasePaused, PhaseCrashed, PhaseMoving}
	startsNow  = slices.Concat(withVM, []Phase{PhaseStarting}) // a rewind and a move take the start while the VM still runs
	unreached  = []Phase{PhaseSuspect, PhaseLost}
	everyAlive = slices.Concat(startsNow, atRest)
)

// allowedIn is the table of transitions: the phases in which each change may happen.
func allowedIn(change Change) []Phase {
	switch change.(type) {
	case NotePause, NoteEnd, SetSuspicion:
		return withVM
	case Recover, WriteOff:
		return unreached
	case TakeStart, CancelMove:
		return slices.Concat(withVM, atRest)
	case RenewStart, BeginMove, AbortMove, IssueGeneration, FinishStart, SettleStart:
		return startsNow
	case MarkMoveStuck:
		return []Phase{PhaseMoving, PhaseStarting}
	case TimeOutMove:
		return []Phase{PhaseMoving}
	case Expire:
		return []Phase{PhaseCrashed}
	case Kill, Restore:
		return everyAlive
	}
	return nil
}

// Apply returns the record as a change leaves it. With an error it returns r as it was.
// The error is ErrStartLost for the change of a replica that no longer holds the start, and otherwise ErrRefused.
func (r Record) Apply(change Change, now time.Time) (Record, error) {
	if step, ok := change.(startStep); ok && !r.heldBy(step.holder()) {
		return r, ErrStartLost
	}
	if !slices.Contains(allowedIn(change), r.Phase()) {
		return r, ErrRefused
	}
	next := r
	if err := change.apply(&next, now.UTC()); err != nil {
		return r, err
	}
	return next, nil
}
