package sandbox

import (
	"errors"
	"slices"
	"sync"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

const reasonRevoked = "its tenant's key was revoked"

// evict stops a tenant's sandboxes, and then removes its data from the node. Slots of built-in and shared templates stay, since they hold none.
func (h *Host) evict(t *tenant) {
	t.last.revoked()
	var stopping sync.WaitGroup
	for _, s := range h.all() {
		switch r := s.current(); {
		case s.spec.Tenant != t.name:
		case unclaimed(r.State) && (h.disks.owns(t.name, r.Template.BaseDisk) || h.disks.owns(t.name, r.Template.TopDisk)):
			s.End(Outcome{Reason: reasonRevoked})
		case (r.State == nodeapi.Running || r.State == nodeapi.Pausing) && !s.revoked.Swap(true):
			stopping.Go(s.stopRevoked)
		}
	}
	go func() {
		stopping.Wait()
		h.dropRevoked(t)
	}()
}

// finishEvictions goes on with the sandboxes that an earlier process froze for a revocation, and did not live to save.
func (h *Host) finishEvictions() {
	for _, s := range h.all() {
		if s.awaitsLastSave() {
			go func() {
				s.stopRevoked()
				h.dropRevoked(h.tenant(s.spec.Tenant))
			}()
		}
	}
}

func (s *Sandbox) awaitsLastSave() bool {
	return s.revoked.Load() && !s.Ended() && s.current().Paused == nil
}

// dropRevoked does nothing if the key is back, or while a last save may still need the keys and the template's disks.
func (h *Host) dropRevoked(t *tenant) {
	if t.keyring.Current() != "" || slices.ContainsFunc(h.all(), func(s *Sandbox) bool { return s.spec.Tenant == t.name && s.awaitsLastSave() }) {
		return
	}
	t.last.forget()
	if err := errors.Join(h.cache.DropTenant(t.name), h.dropDisks(t.name)); err != nil {
		h.log.Error("cannot remove all of a tenant's data", "tenant", t.name, "error", err)
	}
}

// stopRevoked freezes the sandbox at once, and saves it so that its owner has it back with the key.
// It stays frozen on the node for as long as that takes.
func (s *Sandbox) stopRevoked() {
	if err := s.update(func(r *record) { r.Revoked = true }); err != nil && !s.Ended() {
		s.log.Warn("cannot store that the key is revoked", "error", err)
	}
	if s.timeline == nil || s.current().Still {
		s.End(Outcome{Failed: true, Why: lifecycle.KeyRevoked, Reason: reasonRevoked})
		return
	}
	if s.Ready(s.life) == nil && s.current().Paused == nil && s.current().Crash == nil {
		ctx, cancel := s.bounded(s.life)
		defer cancel()
		if err := s.freeze(ctx); err != nil && !s.Ended() {
			s.log.Warn("cannot freeze the VM", "error", err)
		}
	}
	// The first try may join a pause that was under way, and that had the keys which are gone. So the second does not wait.
	for try := 0; s.awaitsLastSave() && !s.saveRevoked(); try++ {
		if try > 0 {
			s.sleep(retryPause)
		}
	}
}

// saveRevoked pauses a pool's sandbox. A job's own cannot be paused, so it ends and leaves a kept snapshot.
func (s *Sandbox) saveRevoked() (saved bool) {
	if s.spec.Pool != "" {
		p := s.pauseIf(snapshot.Pause, lifecycle.KeyRevoked, reasonRevoked, func() bool { return true })
		if p == nil {
			return false
		}
		_, err := p.wait(s.life)
		return err == nil
	}
	info, err := s.save(s.life, snapshot.Info{Kind: snapshot.Pause, Kept: true}, func() {})
	if err == nil {
		s.End(Outcome{Failed: true, Why: lifecycle.KeyRevoked, Reason: reasonRevoked + "; snapshot " + info.ID + " has its state"})
	} else if !s.Ended() {
		s.warn("The sandbox stays frozen until it can be saved", err)
	}
	return err == nil
}

// keysToSave is the tenant's keyring, unless a revocation has emptied that. With no other keys either, a save fails until the key is back.
func (s *Sandbox) keysToSave() *snapshot.Keyring {
	t := s.timeline.tenant
	if s.revoked.Load() && t.keyring.Current() == "" {
		keys, err := t.last.keyring()
		if err == nil {
			return keys
		}
		s.log.Warn("the node has no key to save the sandbox under", "error", err)
	}
	return t.keyring
}

func (s *Sandbox) errRevoked() error {
	return fault.New(fault.KeyRevoked, "sandbox %s is frozen, since its tenant's key is revoked; resume it once it is paused and access is restored", s.id)
}
