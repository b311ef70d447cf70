package service

import (
	"cmp"
	"context"

	"github.com/yurt-sandbox/yurt/internal/auditlog"
	"github.com/yurt-sandbox/yurt/internal/catalog"
	"github.com/yurt-sandbox/yurt/internal/fault"
)

// wake returns the record of a paused sandbox once that runs. One that may not be woken is
// still waited for if somebody is resuming or rewinding it.
func (s *Service) wake(ctx context.Context, ref Ref, r catalog.Record) (catalog.Record, error) {
	if !r.Lifecycle.WakeOnRequest || r.Pause.Code.Crash() {
		return s.catalog.Settled(ctx, r.Tenant, r.ID)
	}
	entry := auditlog.Entry{Tenant: r.Tenant, KeyID: cmp.Or(r.ResumedBy, r.KeyID), Via: auditlog.ViaToken, Action: "sandbox.wake", Target: r.ID}
	if ref.foundBy != "" {
		entry.KeyID, entry.Via = ref.foundBy, auditlog.ViaKey
	}
	err := auditlog.Aside(ctx, entry, func() (err error) {
		r, err = s.wakeAs(ctx, entry.KeyID, r)
		return err
	})
	return r, err
}

// wakeAs is a resume by that key, as it stands now. Tokens outlive a key, and must not start VMs in its name.
func (s *Service) wakeAs(ctx context.Context, keyID string, r catalog.Record) (catalog.Record, error) {
	key, valid, err := s.catalog.ValidKey(ctx, r.Tenant, keyID)
	if err != nil {
		return r, err
	} else if !valid {
		if r, err = s.catalog.Settled(ctx, r.Tenant, r.ID); err != nil || r.State == catalog.Running {
			return r, err
		}
		return r, fault.New(fault.Forbidden, "sandbox %s is paused, and the API key that started it has been revoked or has expired; resume it with another key", r.ID)
	}
	c := callerOf(r.Tenant, key)
	if err := c.reaches(r); err != nil {
		return r, err
	}
	ctx, release := s.permit(ctx, c)
	defer release()
	resumed, err := s.catalog.Wake(ctx, r, max(r.Timeout, DefaultTimeout))
	if resumed.Started {
		s.log.Info("woke a sandbox", "sandbox", r.ID, "tenant", r.Tenant, "key", keyID, "job", resumed.JobID, "cold", resumed.ColdReason)
	}
	return resumed.Record, err
}

// noteResumer makes the caller's key the one by which traffic wakes the sandbox, so that a key can be replaced.
func (s *Service) noteResumer(ctx context.Context, c Caller, r catalog.Record) {
	if !r.Lifecycle.WakeOnRequest || cmp.Or(r.ResumedBy, r.KeyID) == c.KeyID {
		return
	}
	if err := s.catalog.Update(ctx, r.Tenant, r.ID, func(r *catalog.Record) { r.ResumedBy = c.KeyID }); err != nil {
		s.log.Warn("a sandbox still wakes by its earlier key", "sandbox", r.ID, "error", err)
	}
}
