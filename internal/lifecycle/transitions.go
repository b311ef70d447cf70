package lifecycle

import (
	"errors"
	"reflect"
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

// Rule gives the phases in which some kinds of Change may happen.
type Rule struct {
	Changes []Change
	In      []Phase
}

// Transitions is the one table of Rules. docs/reference/states.md is generated from it.
var Transitions = []Rule{
	{[]Change{NotePause{}, NoteEnd{}, SetSuspicion{}}, withVM},
	{[]Change{Recover{}, ForceEnd{}}, unreached},
	{[]Change{TakeStart{}, CancelMove{}}, slices.Concat(withVM, atRest)},
	{[]Change{RenewStart{}, BeginMove{}, AbortMove{}, IssueGeneration{}, FinishStart{}, SettleStart{}}, startsNow},
	{[]Change{MarkMoveStuck{}}, []Phase{PhaseMoving, PhaseStarting}},
	{[]Change{TimeOutMove{}}, []Phase{PhaseMoving}},
	{[]Change{Expire{}}, []Phase{PhaseCrashed}},
	{[]Change{Kill{}, Restore{}}, everyAlive},
}

func allowedIn(change Change) []Phase {
	for _, rule := range Transitions {
		if slices.ContainsFunc(rule.Changes, func(kind Change) bool { return reflect.TypeOf(kind) == reflect.TypeOf(change) }) {
			return rule.In
		}
	}
	return nil
}

// Apply returns the record as a change leaves it. With an error it returns r as it was.
// The error is ErrStartLost for the change of a replica that no longer holds the start, and otherwise ErrRefused.
func (r Record) Apply(change Change, now time.Time) (Record, error) {
	if step, ok := change.(startStep); ok && (!r.Starting() || r.Start.Holder != step.holder()) {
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
