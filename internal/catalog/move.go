package catalog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/node"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

// Move says that a sandbox is to go on elsewhere, though its user asked for nothing. It is written
// before the pause, and the keeper resumes every paused sandbox that has one, whoever wrote it.
type Move struct {
	// From is the node that the sandbox leaves.
	From  string `json:"from"`
	Cause Cause  `json:"cause"`
	// Deadline is the sandbox's, for a pause whose mark has none. Without either it gets its creator's timeout.
	Deadline time.Time `json:"deadline,omitzero"`
	// Stuck is set once the keeper has failed to resume it. Requests then stop waiting, and the keeper tries on.
	Stuck bool `json:"stuck,omitempty"`
	// Lost is as in snapshot.Paused.
	Lost time.Duration `json:"lost,omitempty"`
}

// Cause says why a sandbox changes its node.
type Cause string

// The causes of a move.
const (
	// Drained is a move that the keeper began.
	Drained Cause = "drain"
	// Stopped is one that began when Nomad stopped the task.
	Stopped Cause = "stop"
	// Died is a recovery: the node went down, and the sandbox goes on from its last snapshot.
	Died Cause = "node_down"
	// Rebooted is a guest's own reboot. Its disk is saved and booted like any other, on whichever node has room.
	Rebooted Cause = "reboot"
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
func (r Record) InTransit() bool { return r.State == Paused && r.Moving() && !r.Move.Stuck }

// standAt makes the record that of a sandbox whose VM has ended at a snapshot, and decides whether the keeper starts it again.
func (r *Record) standAt(pause snapshot.Paused) {
	r.State, r.Pause, r.Doubt = Paused, pause, Doubt{}
	switch {
	case r.Building != "" || pause.Code == lifecycle.JobStopped: // a build cannot go on without the command that it was running
		r.finish(pause.Time, pause.Code, pause.Reason)
	case pause.Code.Crash():
		r.Move = Move{}
	case pause.Code == lifecycle.Rebooted:
		r.reboot()
	case pause.Lost > 0:
		r.Move = Move{From: r.NodeID, Cause: Died, Lost: pause.Lost}
	case r.Move.Cause == Drained && pause.Code == lifecycle.Requested:
		r.Pause.Code, r.Pause.Reason = lifecycle.Drained, stopReasons[lifecycle.Drained]
	case !pause.Stopped.IsZero() && !r.Moving():
		r.Move = Move{From: r.NodeID, Cause: Stopped}
	}
}

func (r *Record) reboot() {
	var allowed bool
	if r.Reboots, allowed = lifecycle.CountReboot(r.Reboots, r.Pause.Time); allowed {
		r.Move = Move{From: r.NodeID, Cause: Rebooted}
		return
	}
	r.Move, r.Pause.Code = Move{}, lifecycle.Crashed
	r.Pause.Reason = fmt.Sprintf("its guest rebooted more than %d times in an hour", lifecycle.MaxReboots)
}

func (r *Record) endMove() {
	if r.Moving() && r.Move.Cause != Rebooted {
		r.Moved = Moved{From: r.Move.From, Cause: r.Move.Cause, At: time.Now().UTC(), Lost: r.Move.Lost}
	}
	r.Move = Move{}
}

// callOffMove leaves a sandbox as it is, running or paused. It gives errChanged if that is no longer as in r.
func (c *Catalog) callOffMove(ctx context.Context, r Record) (Record, error) {
	return c.amend(ctx, r.Tenant, r.ID, func(now *Record) error {
		if now.starting() || now.State != r.State || now.Generation != r.Generation {
			return errChanged
		}
		now.Move = Move{}
		return nil
	})
}

// carry pauses a running sandbox and starts it again, in room if that is not nil.
// If the pause fails it runs on. After a later failure it is paused, and still to be moved.
func (c *Catalog) carry(ctx context.Context, r Record, live node.Sandbox, room *reservation) error {
	return c.withStart(ctx, r, func(ctx context.Context, s *starter) error {
		r, err := s.change(ctx, func(r *Record) {
			if r.State == Running {
				r.Move = Move{From: r.NodeID, Cause: Drained, Deadline: live.Deadline}
			}
		})
		if err != nil || !r.Moving() { // the second: its user has paused it meanwhile
			return err
		}
		if r, _, err = s.pause(ctx, r, snapshot.Pause); err != nil {
			// A node that did not answer may pause it all the same.
			if !unreachable(err) && fault.CodeOf(err) != fault.SandboxPaused {
				_, _ = s.change(ctx, func(r *Record) { r.Move = Move{} }) // or the next try does
			}
			return err
		}
		if !r.Moving() { // it crashed instead
			return nil
		}
		s.room = room
		return s.goOn(ctx, r)
	})
}

// finishMove resumes a paused sandbox that is to be moved, or lets it be if its time is up.
func (c *Catalog) finishMove(ctx context.Context, r Record) error {
	if err := c.checkCurrent(ctx, r, snapshot.Issue{}); err != nil {
		return err
	}
	switch deadline := r.moveDeadline(); {
	case deadline.IsZero() || time.Now().Before(deadline):
	case r.Lifecycle.PauseAtTimeout:
		_, err := c.callOffMove(ctx, r)
		return err
	default:
		return c.timeOut(ctx, r)
	}
	return c.withStart(ctx, r, func(ctx context.Context, s *starter) error {
		r, err := s.Reload(ctx, r.Tenant, r.ID)
		if err != nil || r.State != Paused || !r.Moving() {
			return err
		}
		return s.goOn(ctx, r)
	})
}

// timeOut ends a paused sandbox that was to be moved, unless its user has taken it in hand since.
func (c *Catalog) timeOut(ctx context.Context, r Record) error {
	_, err := c.amend(ctx, r.Tenant, r.ID, func(now *Record) error {
		if now.starting() || !now.Moving() || now.Generation != r.Generation {
			return errChanged
		}
		now.finish(time.Now(), lifecycle.Timeout, "it reached its timeout")
		return nil
	})
	return err
}

func (r Record) moveDeadline() time.Time { return cmp.Or(r.Pause.Deadline, r.Move.Deadline) }

// goOn starts a paused sandbox where it stood, with the deadline that it had.
func (s *starter) goOn(ctx context.Context, r Record) error {
	timeout := r.Timeout
	if s.deadline = r.moveDeadline(); !s.deadline.IsZero() {
		timeout = s.timeLeft()
	}
	resumed, err := s.claim(ctx, r, snapshot.Info{}, timeout)
	if err == nil {
		s.log.Info("moved a sandbox", "tenant", r.Tenant, "sandbox", r.ID, "from", r.Move.From, "to", resumed.NodeID, "cause", r.Move.Cause)
	} else if errors.Is(err, errLanded) {
		return nil
	}
	return err
}

func (s *starter) timeLeft() time.Duration { return max(time.Until(s.deadline), leastTimeout) }

// keepDeadline takes off a deadline the time that its claim took. It comes before the record
// names the new VM, so it undoes no user's change. If it fails, the sandbox only lives that much longer.
func (s *starter) keepDeadline(ctx context.Context, claimed *Claimed) {
	if s.deadline.IsZero() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if n, err := s.Node(ctx, claimed.NodeID); err == nil {
		if live, err := n.SetTimeout(ctx, node.Timeout{ID: claimed.ID, Timeout: s.timeLeft()}); err == nil {
			claimed.Deadline = live.Deadline
		}
	}
}
