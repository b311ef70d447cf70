package lifecycle

import (
	"cmp"
	"time"
)

// Move says that a sandbox is to go on elsewhere, though its user asked for nothing. It is written
// before the pause, and the leader resumes every paused sandbox that has one, whoever wrote it.
type Move struct {
	// From is the node that the sandbox leaves.
	From  string `json:"from"`
	Cause Cause  `json:"cause"`
	// Deadline is the sandbox's, for a pause whose mark has none. Without either it gets its creator's timeout.
	Deadline time.Time `json:"deadline,omitzero"`
	// Stuck is set once the leader has failed to resume it. Requests then stop waiting, and the leader tries on.
	Stuck bool `json:"stuck,omitempty"`
	// Lost is as in Pause.
	Lost time.Duration `json:"lost,omitempty"`
}

// Cause says why a sandbox changes its node.
type Cause string

const (
	// CauseDrain is a move that the leader began.
	CauseDrain Cause = "drain"
	// CauseStop is one that began when Nomad stopped the task.
	CauseStop Cause = "stop"
	// CauseNodeDown is a recovery: the node went down, and the sandbox goes on from its last snapshot.
	CauseNodeDown Cause = "node_down"
	// CauseReboot is a guest's own reboot. Its disk is saved and booted like any other, on whichever node has room.
	CauseReboot Cause = "reboot"
)

// Moved is a sandbox's last move that is over.
type Moved struct {
	From  string        `json:"from"`
	Cause Cause         `json:"cause"`
	At    time.Time     `json:"at"`
	Lost  time.Duration `json:"lost,omitempty"`
}

// Moving reports whether a move has begun. To its user such a sandbox runs, unless the move is stuck.
func (r Record) Moving() bool { return r.Move.From != "" }

// InTransit reports whether the sandbox is paused only for as long as its move takes.
func (r Record) InTransit() bool { return r.state == Paused && r.Moving() && !r.Move.Stuck }

// MoveDeadline is when a moving sandbox times out. It is zero if that is not known.
func (r Record) MoveDeadline() time.Time { return cmp.Or(r.Pause.Deadline, r.Move.Deadline) }

// BeginMove comes before the pause of a drain. It does nothing if the user has paused the sandbox meanwhile.
type BeginMove struct {
	Holder
	Deadline time.Time
}

func (c BeginMove) apply(r *Record, _ time.Time) error {
	if r.state == Running {
		r.Move = Move{From: r.NodeID, Cause: CauseDrain, Deadline: c.Deadline}
	}
	return nil
}

// AbortMove undoes BeginMove, after a pause that failed.
type AbortMove struct{ Holder }

func (AbortMove) apply(r *Record, _ time.Time) error {
	r.Move = Move{}
	return nil
}

// CancelMove leaves a sandbox as it is, running or paused, if it is still in that state and generation.
type CancelMove struct {
	State      State
	Generation int
}

func (c CancelMove) apply(r *Record, _ time.Time) error {
	if r.Starting() || r.state != c.State || r.Generation != c.Generation {
		return ErrRefused
	}
	r.Move = Move{}
	return nil
}

// MarkMoveStuck tells the user what a moving sandbox waits for.
type MarkMoveStuck struct{ Reason string }

func (c MarkMoveStuck) apply(r *Record, _ time.Time) error {
	if !r.Moving() || r.Pause.Reason == c.Reason {
		return ErrRefused
	}
	r.Move.Stuck, r.Pause.Reason = true, c.Reason
	return nil
}

// TimeOutMove ends a sandbox that reached its timeout between two nodes.
type TimeOutMove struct{ Generation int }

func (c TimeOutMove) apply(r *Record, now time.Time) error {
	if r.Generation != c.Generation {
		return ErrRefused
	}
	r.end(now, Timeout, "it reached its timeout")
	return nil
}
