package sandboxes

import (
	"context"
	"time"

	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/control/tracker"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/spec"
)

// SetTimeout makes the sandbox end that long from now, sooner or later than it would have.
func (s *Service) SetTimeout(ctx context.Context, c auth.Caller, id string, timeout time.Duration) (Sandbox, error) {
	return s.moveDeadline(ctx, c, nodeapi.Timeout{ID: id, Timeout: timeout})
}

// Extend makes the sandbox last at least that long from now. It leaves a plain job's as it is.
func (s *Service) Extend(ctx context.Context, c auth.Caller, id string, timeout time.Duration) (Sandbox, error) {
	return s.moveDeadline(ctx, c, nodeapi.Timeout{ID: id, Timeout: timeout, OnlyLater: true})
}

func (s *Service) moveDeadline(ctx context.Context, c auth.Caller, t nodeapi.Timeout) (Sandbox, error) {
	if err := spec.CheckTimeout(t.Timeout); err != nil {
		return Sandbox{}, err
	}
	r, live, err := tracker.CallAs(ctx, s.Tracker, c, t.ID, func(n nodeapi.Node) (nodeapi.Sandbox, error) { return n.SetTimeout(ctx, t) })
	if err == nil {
		err = s.Records.NoteDeadline(ctx, r, live.Deadline)
	}
	if err != nil {
		return Sandbox{}, err
	}
	return s.describeFresh(ctx, r, &live)
}
