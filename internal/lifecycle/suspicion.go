package lifecycle

import (
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/spec"
)

// Suspicion marks a running sandbox whose node Nomad has given up. The node reads it, and keeps the VM frozen while it stands.
type Suspicion struct {
	Since time.Time `json:"since"`
	// Lost is set if nothing can bring the sandbox back but its node.
	Lost bool `json:"lost,omitempty"`
}

func (r Record) Suspect() bool { return r.state == Running && !r.Suspicion.Since.IsZero() }

// Lost reports whether the sandbox's node is down, and it has no snapshot to be recovered from.
func (r Record) Lost() bool { return r.Suspect() && r.Suspicion.Lost }

// Recoverable reports whether the VM freezes itself when its node is cut off, so that another may take its place.
func (r Record) Recoverable() bool { return Recoverable(r.RecoverAfter, r.Lifecycle) }

// Recoverable is Record.Recoverable for a node, which must come to the same answer.
func Recoverable(after time.Duration, life spec.Lifecycle) bool {
	return after > 0 && life.SnapshotEvery > 0
}

// Silence is the error for a request to a suspect sandbox whose node did not answer.
func (r Record) Silence() error {
	if r.Suspicion.Lost {
		return fault.New(fault.SandboxLost, "sandbox %s is lost: its node has been down since %s, and it has no rolling snapshot to be recovered from. "+
			"It comes back only if that node does; create sandboxes with --snapshot-every to prevent this", r.ID, r.Suspicion.Since.Format(time.RFC3339))
	}
	return fault.New(fault.Unavailable, "the node of sandbox %s is down, and it is being recovered on another; try again shortly", r.ID)
}

// SetSuspicion raises, hardens or lifts the suspicion, if the sandbox is still in that generation and under the suspicion Was.
type SetSuspicion struct {
	Generation int
	Was, To    Suspicion
}

func (c SetSuspicion) apply(r *Record, _ time.Time) error {
	if !r.stillUnder(c.Generation, c.Was) {
		return ErrRefused
	}
	r.Suspicion = c.To
	return nil
}

// Recover gives up a VM whose lease has lapsed. The sandbox goes on from Pause, on another node.
type Recover struct {
	Generation int
	Was        Suspicion
	Pause      Pause
}

func (c Recover) apply(r *Record, _ time.Time) error {
	if !r.stillUnder(c.Generation, c.Was) {
		return ErrRefused
	}
	c.Pause.Deadline = r.Deadline
	r.pauseAt(c.Pause)
	return nil
}

func (r Record) stillUnder(generation int, s Suspicion) bool {
	return r.Generation == generation && r.Suspicion.Since.Equal(s.Since)
}

// ForceEnd ends a sandbox without a word to its node, which stops the VM if it ever returns.
type ForceEnd struct {
	Code   Reason
	Reason string
}

func (c ForceEnd) apply(r *Record, now time.Time) error {
	r.end(now, c.Code, c.Reason)
	return nil
}
