package pause

import (
	"context"
	"errors"
	"time"

	"github.com/yurt-sandbox/yurt/internal/control/claim"
	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/control/quota"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

// CallOffMove cancels a sandbox's move, and leaves the sandbox running or paused as it is. It gives nomadvar.ErrChanged if the
// stored state or generation is no longer r's.
func (c *Controller) CallOffMove(ctx context.Context, r lifecycle.Record) (lifecycle.Record, error) {
	return c.Records.Apply(ctx, r.Tenant, r.ID, lifecycle.CancelMove{State: r.State(), Generation: r.Generation})
}

// Move pauses a running sandbox and starts it again, in the reserved slot room if that is not nil. If the pause fails, the
// sandbox runs on. After a later failure it is paused, and FinishMove can complete the move.
func (c *Controller) Move(ctx context.Context, r lifecycle.Record, live nodeapi.Sandbox, room *claim.Reservation) error {
	return c.withStart(ctx, quota.Unlimited(), r, func(ctx context.Context, s *start) error {
		r, err := s.apply(ctx, lifecycle.BeginMove{Holder: s.holder, Deadline: live.Deadline})
		if err != nil || !r.Moving() { // not Moving: the user has paused the sandbox meanwhile
			return err
		}
		if r, _, err = s.controller.pause(ctx, r, nodeapi.PauseRequest{Kind: snapshot.Pause}); err != nil {
			// A node that did not answer may pause it all the same.
			if !cluster.Unreachable(err) && fault.CodeOf(err) != fault.SandboxPaused {
				_, _ = s.apply(ctx, lifecycle.AbortMove{Holder: s.holder}) // or the next try does
			}
			return err
		}
		if !r.Moving() { // it crashed instead
			return nil
		}
		s.room = room
		return s.resumeMoved(ctx, r)
	})
}

// FinishMove resumes a sandbox that a move left paused. If its deadline has passed meanwhile, the sandbox times out instead, or
// stays paused if it has PauseAtTimeout.
func (c *Controller) FinishMove(ctx context.Context, r lifecycle.Record) error {
	if err := c.CheckCurrent(ctx, r, lifecycle.Issue{}); err != nil {
		return err
	}
	switch deadline := r.MoveDeadline(); {
	case deadline.IsZero() || time.Now().Before(deadline):
	case r.Lifecycle.PauseAtTimeout:
		_, err := c.CallOffMove(ctx, r)
		return err
	default:
		_, err := c.Records.Apply(ctx, r.Tenant, r.ID, lifecycle.TimeOutMove{Generation: r.Generation})
		return err
	}
	return c.withStart(ctx, quota.Unlimited(), r, func(ctx context.Context, s *start) error {
		r, err := s.controller.Records.Reload(ctx, r.Tenant, r.ID)
		if err != nil || r.State() != lifecycle.Paused || !r.Moving() {
			return err
		}
		return s.resumeMoved(ctx, r)
	})
}

// resumeMoved starts a paused sandbox where it stood, with the deadline that it had.
func (s *start) resumeMoved(ctx context.Context, r lifecycle.Record) error {
	s.deadline = r.MoveDeadline()
	resumed, err := s.claim(ctx, r, snapshot.Info{}, r.Timeout)
	if err == nil {
		s.controller.Log.Info("moved a sandbox", "tenant", r.Tenant, "sandbox", r.ID, "from", r.Move.From, "to", resumed.NodeID, "cause", r.Move.Cause)
	} else if errors.Is(err, errStarted) {
		return nil
	}
	return err
}

func (s *start) timeLeft() time.Duration { return max(time.Until(s.deadline), leastTimeout) }

// keepDeadline sets a sandbox's deadline back to s.deadline, since the claim added its own duration. It runs before the
// record names the new VM, so it cannot undo a user's SetTimeout. If it fails, the sandbox only lives that much longer.
func (s *start) keepDeadline(ctx context.Context, claimed *claim.Claimed) {
	if s.deadline.IsZero() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, nomadcall.Timeout)
	defer cancel()
	if n, err := s.controller.Nodes.Client(ctx, claimed.NodeID); err == nil {
		if live, err := n.SetTimeout(ctx, nodeapi.Timeout{ID: claimed.ID, Timeout: s.timeLeft()}); err == nil {
			claimed.Deadline = live.Deadline
		}
	}
}
