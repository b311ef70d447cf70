package traffic

import (
	"cmp"
	"context"

	"github.com/yurt-sandbox/yurt/internal/auditlog"
	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/control/tracker"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/spec"
)

// wake returns the record of a paused sandbox once that runs. One that may not be woken is
// still waited for if somebody is resuming or rewinding it.
func (ro *Router) wake(ctx context.Context, ref tracker.Ref, r lifecycle.Record) (lifecycle.Record, error) {
	if !r.Lifecycle.WakeOnRequest || r.Pause.Code.Crash() {
		return ro.Pauser.Settled(ctx, r.Tenant, r.ID)
	}
	entry := auditlog.Entry{Tenant: r.Tenant, KeyID: cmp.Or(r.ResumedBy, r.KeyID), Via: auditlog.ViaToken, Action: "sandbox.wake", Target: r.ID}
	if ref.FoundBy != "" {
		entry.KeyID, entry.Via = ref.FoundBy, auditlog.ViaKey
	}
	err := auditlog.Aside(ctx, entry, func() (err error) {
		r, err = ro.wakeAs(ctx, entry.KeyID, r)
		return err
	})
	return r, err
}

// wakeAs resumes a sandbox with the present rights and limits of the API key keyID. A sandbox's tokens outlive that key, and
// must not start VMs in the name of one that is revoked.
func (ro *Router) wakeAs(ctx context.Context, keyID string, r lifecycle.Record) (lifecycle.Record, error) {
	key, valid, err := ro.Keys.ValidKey(ctx, r.Tenant, keyID)
	if err != nil {
		return r, err
	} else if !valid {
		if r, err = ro.Pauser.Settled(ctx, r.Tenant, r.ID); err != nil || r.State() == lifecycle.Running {
			return r, err
		}
		return r, fault.New(fault.Forbidden, "sandbox %s is paused, and the API key that started it has been revoked or has expired; resume it with another key", r.ID)
	}
	c := auth.CallerOf(r.Tenant, key)
	if err := c.Reaches(r); err != nil {
		return r, err
	}
	grant := ro.Quotas.NewGrant(c)
	defer grant.Release()
	resumed, err := ro.Pauser.Wake(ctx, grant, r, max(r.Timeout, spec.DefaultTimeout))
	if resumed.Started {
		ro.Log.Info("woke a sandbox", "sandbox", r.ID, "tenant", r.Tenant, "key", keyID, "job", resumed.JobID, "cold", resumed.ColdReason)
	}
	return resumed.Record, err
}
