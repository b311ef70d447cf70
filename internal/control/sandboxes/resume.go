package sandboxes

import (
	"cmp"
	"context"
	"time"

	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/control/pause"
	"github.com/yurt-sandbox/yurt/internal/control/quota"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
)

// noteResumer makes the caller's key the one by which traffic wakes the sandbox, so that a key can be replaced.
func (s *Service) noteResumer(ctx context.Context, c auth.Caller, r lifecycle.Record) {
	if !r.Lifecycle.WakeOnRequest || cmp.Or(r.ResumedBy, r.KeyID) == c.KeyID {
		return
	}
	if err := s.Records.Update(ctx, r.Tenant, r.ID, func(r *lifecycle.Record) { r.ResumedBy = c.KeyID }); err != nil {
		s.Log.Warn("a sandbox still wakes by its earlier key", "sandbox", r.ID, "error", err)
	}
}

type Resumed struct {
	Sandbox
	// Started is false if it ran already, or another request resumed it.
	Started bool
	// ColdReason says why the resume had to wait for a slot.
	ColdReason string
}

// Resume makes a sandbox run for at least timeout. With 0, a paused one gets the timeout of its create,
// and a running one stays as it is. If it fails, the sandbox stays paused.
func (s *Service) Resume(ctx context.Context, c auth.Caller, id string, timeout time.Duration) (Resumed, error) {
	return s.resume(ctx, c, id, timeout, s.Pauser.Resume)
}

// ResumeFromDisk is Resume, but a paused sandbox boots afresh from its files, and has none of its processes.
func (s *Service) ResumeFromDisk(ctx context.Context, c auth.Caller, id string, timeout time.Duration) (Resumed, error) {
	return s.resume(ctx, c, id, timeout, s.Pauser.ResumeFromDisk)
}

type resumer func(context.Context, *quota.Grant, lifecycle.Record, time.Duration) (pause.Resumed, error)

func (s *Service) resume(ctx context.Context, c auth.Caller, id string, timeout time.Duration, start resumer) (Resumed, error) {
	r, err := s.Tracker.Lookup(ctx, c, id)
	if err != nil {
		return Resumed{}, err
	}
	if timeout != 0 { // The node lets this wait for a pause that is under way.
		if sandbox, err := s.Extend(ctx, c, id, timeout); fault.CodeOf(err) != fault.SandboxPaused {
			return Resumed{Sandbox: sandbox}, err
		}
	}
	grant := s.Quotas.NewGrant(c)
	defer grant.Release()
	resumed, err := start(ctx, grant, r, timeout)
	switch {
	case err != nil:
		return Resumed{}, err
	case resumed.Started:
		s.noteResumer(ctx, c, resumed.Record)
		s.Log.Info("resumed a sandbox", "sandbox", id, "tenant", c.Tenant, "key", c.KeyID, "job", resumed.JobID, "cold", resumed.ColdReason)
	case timeout != 0: // Whoever started it may have asked for less.
		sandbox, err := s.Extend(ctx, c, id, timeout)
		return Resumed{Sandbox: sandbox}, err
	}
	return Resumed{Sandbox: describe(resumed.Record, &resumed.Sandbox), Started: resumed.Started, ColdReason: resumed.ColdReason}, nil
}
