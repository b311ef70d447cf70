package node

import (
	"errors"
	"sync"

	"github.com/yurt-sandbox/yurt/internal/node/keys"
	"github.com/yurt-sandbox/yurt/internal/node/sandbox"
)

// evictor stops the sandboxes of a tenant whose key is revoked, and then removes the tenant's data from the node.
type evictor struct {
	shared *sandbox.Shared
	table  *table
}

// evict leaves the slots of built-in and shared templates, which hold nothing of the tenant's.
func (e *evictor) evict(t *keys.Tenant) {
	var saving sync.WaitGroup
	for _, s := range e.table.all() {
		switch r := s.Record(); {
		case r.Spec.Tenant != t.Name:
		case r.Status.Unclaimed() && s.Builder.HasOwnTemplate():
			s.End(sandbox.Outcome{Reason: sandbox.ReasonRevoked})
		case r.Status.InUse() && s.Revoker.Begin():
			saving.Go(s.Revoker.Finish)
		}
	}
	go func() {
		saving.Wait()
		e.dropData(t)
	}()
}

// resume goes on with the sandboxes that an earlier process froze for a revocation, and did not live to save.
func (e *evictor) resume() {
	for _, s := range e.table.all() {
		if s.Revoker.Unsaved() {
			go func() {
				s.Revoker.Finish()
				e.dropData(e.shared.Tenants.Of(s.Spec().Tenant))
			}()
		}
	}
}

// dropData does nothing if the key is back, or while a last save may still need the keys and the template's disks.
func (e *evictor) dropData(t *keys.Tenant) {
	if t.Keyring.Current() != "" || e.table.find(func(s *sandbox.Sandbox) bool { return s.Spec().Tenant == t.Name && s.Revoker.Unsaved() }) != nil {
		return
	}
	t.ForgetLastKeys()
	others := e.table.templatesInUse(func(tenant string) bool { return tenant != t.Name })
	if err := errors.Join(e.shared.Cache.DropTenant(t.Name), e.shared.Disks.Sweep(others, t.Name)); err != nil {
		e.shared.Log.Error("cannot remove all of a tenant's data", "tenant", t.Name, "error", err)
	}
}
