package sandboxes

import (
	"context"

	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
)

// Pause saves a sandbox and frees its resources. It reports false if the sandbox was paused already.
// If it fails, the sandbox runs on.
func (s *Service) Pause(ctx context.Context, c auth.Caller, id string) (_ Sandbox, changed bool, err error) {
	return s.pause(ctx, c, id, s.Pauser.Pause)
}

// PauseDiskOnly is Pause, but stores no memory, so the next resume is a boot. It fails unless the guest writes out its files.
func (s *Service) PauseDiskOnly(ctx context.Context, c auth.Caller, id string) (_ Sandbox, changed bool, err error) {
	return s.pause(ctx, c, id, s.Pauser.PauseDiskOnly)
}

type pauser func(context.Context, lifecycle.Record) (_ lifecycle.Record, changed bool, _ error)

func (s *Service) pause(ctx context.Context, c auth.Caller, id string, stop pauser) (_ Sandbox, changed bool, err error) {
	r, err := s.Tracker.Lookup(ctx, c, id)
	if err == nil && r.State() != lifecycle.Paused {
		err = s.Quotas.CheckStoreRoom(ctx, c)
	}
	if err == nil {
		r, changed, err = stop(ctx, r)
	}
	if err != nil {
		return Sandbox{}, false, err
	}
	if changed {
		s.Log.Info("paused a sandbox", "sandbox", id, "tenant", c.Tenant, "key", c.KeyID, "snapshot", r.Pause.Snapshot)
	}
	return describe(r, nil), changed, nil
}
