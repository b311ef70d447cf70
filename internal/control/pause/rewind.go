package pause

import (
	"context"
	"errors"
	"time"

	"github.com/yurt-sandbox/yurt/internal/control/nomadvar"
	"github.com/yurt-sandbox/yurt/internal/control/quota"
	"github.com/yurt-sandbox/yurt/internal/control/tracker"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

// leastTimeout is what a sandbox gets whose deadline passed while it was being rewound or moved.
const leastTimeout = time.Second

// Rewound is a sandbox that has gone back.
type Rewound struct {
	Resumed
	// Undo is the snapshot of the state that it left.
	Undo string
}

// Rewind makes a sandbox go on from target. One that runs keeps its deadline; a paused one is
// resumed. After an error it runs on, or stays paused, where it was.
func (c *Controller) Rewind(ctx context.Context, grant *quota.Grant, r lifecycle.Record, target snapshot.Info) (rewound Rewound, _ error) {
	for {
		r, live, err := c.steady(ctx, r)
		if err != nil {
			return Rewound{}, err
		}
		if live != nil {
			// A target that cannot be read must not cost the sandbox its VM.
			_, _, err := tracker.Call(ctx, c.Tracker, r, func(n nodeapi.Node) (struct{}, error) {
				return struct{}{}, n.Readable(ctx, nodeapi.Readable{Tenant: r.Tenant, Snapshot: target.ID})
			})
			if code := fault.CodeOf(err); err != nil && code != nodeapi.NoSlot && code != fault.SandboxPaused {
				return Rewound{}, err
			}
		}
		err = c.withStart(ctx, grant, r, func(ctx context.Context, s *start) (err error) {
			rewound, err = s.rewind(ctx, r, target)
			return err
		})
		if !errors.Is(err, nomadvar.ErrChanged) {
			return rewound, err
		}
	}
}

func (s *start) rewind(ctx context.Context, r lifecycle.Record, target snapshot.Info) (Rewound, error) {
	r, live, err := s.controller.Tracker.Describe(ctx, r)
	if err == nil && live != nil {
		r, _, err = s.controller.pause(ctx, r, snapshot.Undo)
	}
	if err != nil {
		return Rewound{}, err
	}
	if live != nil {
		s.deadline = live.Deadline
	}
	resumed, err := s.claim(ctx, r, target, r.Timeout)
	switch {
	case err == nil:
		return Rewound{Resumed: resumed, Undo: r.Pause.Snapshot}, nil
	case errors.Is(err, errStarted):
		return Rewound{}, fault.New(fault.Unavailable, "sandbox %s was rewound, but its node's report was lost; `yurt egress` shows what it had sent, and snapshot %s undoes the rewind", r.ID, r.Pause.Snapshot)
	case live == nil || fault.CodeOf(err) == fault.SandboxNotFound:
		return Rewound{}, err
	}
	standing := "it runs on where it was"
	if _, err := s.claim(ctx, r, snapshot.Info{}, r.Timeout); err != nil {
		s.controller.Log.Warn("a sandbox was not resumed after a failed rewind", "sandbox", r.ID, "error", err)
		standing = "nothing is lost, but it may be left paused"
	}
	failure := fault.Public(err)
	return Rewound{}, fault.Wrap(err, failure.Code, "sandbox %s was not rewound, and %s: %s", r.ID, standing, failure.Message)
}
