package sandbox

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/node"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

const (
	// keyCheckInterval is how often a node asks whether each of its tenants still lets it use their key.
	keyCheckInterval = 10 * time.Second
	// lastSaveTimeout bounds how long a revoked tenant's VMs stay on the node, frozen, to be saved.
	lastSaveTimeout = 2 * time.Minute

	reasonRevoked = "its tenant's key was revoked"
)

// TenantKey is one allocation's access to its tenant's key.
type TenantKey interface {
	snapshot.Wrapper
	Close(context.Context) error
}

// tenant is what a node holds for all the sandboxes of one tenant.
type tenant struct {
	name        string
	keyring     *snapshot.Keyring
	storingBase *semaphore.Weighted
	fence       fenceReading

	mu sync.Mutex
	// spare has the keys as of the last good check. It seals what was running when they are revoked, and is then dropped.
	spare *snapshot.Keyring
}

func (h *Host) tenant(name string) *tenant {
	if known, ok := h.tenants.Load(name); ok {
		return known.(*tenant)
	}
	made, _ := h.tenants.LoadOrStore(name, &tenant{
		name: name, keyring: h.store.Shelf(name).NewKeyring(), storingBase: semaphore.NewWeighted(1),
		fence: fenceReading{turn: semaphore.NewWeighted(1)},
	})
	return made.(*tenant)
}

// timelines returns those of a tenant's slots and sandboxes, newest first: that one's identity has the longest to live.
func (h *Host) timelines(tenant string) []*timeline {
	living := slices.DeleteFunc(h.all(), func(s *Sandbox) bool { return s.spec.Tenant != tenant || s.timeline == nil || s.Ended() })
	slices.SortFunc(living, func(a, b *Sandbox) int { return b.current().MadeAt.Compare(a.current().MadeAt) })
	var timelines []*timeline
	for _, s := range living {
		timelines = append(timelines, s.timeline)
	}
	return timelines
}

// borrowTimeline finds an identity for a call that belongs to no sandbox.
func (h *Host) borrowTimeline(tenant string) (*timeline, error) {
	if timelines := h.timelines(tenant); len(timelines) > 0 {
		return timelines[0], nil
	}
	return nil, fault.New(node.NoSlot, "this node has no slot or sandbox with the tenant's snapshot identity")
}

// checkKey asks Vault now. If the key is revoked, it also stops the tenant's sandboxes.
func (h *Host) checkKey(ctx context.Context, t *timeline) error {
	err := t.tenant.keyring.Check(ctx, t.key)
	t.tenant.mu.Lock()
	defer t.tenant.mu.Unlock()
	if err == nil {
		t.tenant.spare = t.tenant.keyring.Copy()
	} else if fault.CodeOf(err) == fault.KeyRevoked {
		h.evict(t.tenant.name, t.tenant.spare)
		t.tenant.spare = nil
	}
	return err
}

// checkKey refuses a start when the key is revoked, and also when Vault cannot say.
// A job with no identity of its own is refused only on the word of another's.
func (s *Sandbox) checkKey(ctx context.Context) error {
	if s.timeline != nil {
		return s.host.checkKey(ctx, s.timeline)
	}
	if borrowed, err := s.host.borrowTimeline(s.spec.Tenant); err == nil {
		if err := s.host.checkKey(ctx, borrowed); fault.CodeOf(err) == fault.KeyRevoked {
			return err
		}
	}
	return nil
}

// watchKeys gives each tenant a goroutine, so that one whose Vault hangs delays no other.
func (h *Host) watchKeys(ctx context.Context) {
	var checking sync.Map
	checkAll := func() {
		for name := range h.tenants.Range {
			if _, busy := checking.LoadOrStore(name, true); !busy {
				go func() {
					defer checking.Delete(name)
					h.watchKey(ctx, name.(string))
				}()
			}
		}
	}
	checkAll() // until then, the sandboxes of an earlier process have no key to be saved under
	wait.Every(ctx, keyCheckInterval, checkAll)
}

func (h *Host) watchKey(ctx context.Context, name string) {
	timelines := h.timelines(name)
	if len(timelines) == 0 {
		// With no identity the node could not learn of a revocation, so it keeps nothing in clear.
		t := h.tenant(name)
		t.mu.Lock()
		defer t.mu.Unlock()
		t.keyring.Forget()
		t.spare = nil
		return
	}
	var err error
	// A second identity is tried in case the fault is with the first.
	for _, t := range timelines[:min(2, len(timelines))] {
		if err = h.checkKey(ctx, t); err == nil || fault.CodeOf(err) == fault.KeyRevoked {
			return
		}
	}
	h.log.Debug("cannot tell whether a tenant's key is revoked", "tenant", name, "error", err)
}

// evict stops a tenant's sandboxes, and then removes its data from the node. Slots of built-in and shared templates stay, since they hold none.
func (h *Host) evict(tenant string, keys *snapshot.Keyring) {
	var stopping sync.WaitGroup
	for _, s := range h.all() {
		switch r := s.current(); {
		case s.spec.Tenant != tenant:
		case unclaimed(r.State) && (h.disks.owns(tenant, r.Template.BaseDisk) || h.disks.owns(tenant, r.Template.TopDisk)):
			s.End(Outcome{Reason: reasonRevoked})
		case (r.State == node.Running || r.State == node.Pausing) && !s.revoked.Swap(true):
			stopping.Go(func() { s.stopRevoked(keys) })
		}
	}
	go func() {
		stopping.Wait()
		if err := errors.Join(h.cache.DropTenant(tenant), h.dropDisks(tenant)); err != nil {
			h.log.Error("cannot remove all of a tenant's data", "tenant", tenant, "error", err)
		}
	}()
}

// stopRevoked freezes the sandbox at once, and saves it under keys, so that its owner has it back with the key.
// If that cannot be done, its last snapshot is what remains.
func (s *Sandbox) stopRevoked(keys *snapshot.Keyring) {
	ctx, cancel := s.limited(s.life, lastSaveTimeout)
	defer cancel()
	if s.Ready(ctx) == nil && s.current().Paused == nil {
		if err := s.freeze(ctx); err != nil {
			s.log.Warn("cannot freeze the VM", "error", err)
		}
	}
	r, canSave := s.current(), s.timeline != nil && keys != nil
	if s.spec.Pool == "" || r.Still {
		reason := reasonRevoked
		if canSave && !r.Still {
			if info, err := s.save(ctx, snapshot.Info{Kind: snapshot.Pause, Kept: true}, keys, func() {}); err == nil {
				reason += "; snapshot " + info.ID + " has its state"
			}
		}
		s.fail(errors.New(reason))
		return
	}
	// The first may be one that was under way, and that had the keys which are gone.
	for range 2 {
		if p := s.pauseIf(snapshot.Pause, reasonRevoked, keys, func() bool { return canSave }); p != nil {
			if _, err := p.wait(ctx); err == nil {
				return
			}
		}
	}
	if head := s.current().Head; head != "" {
		if paused, err := s.stopAt(head, reasonRevoked+", and what it did after its last snapshot could not be saved"); err == nil {
			go s.markPaused(paused)
			return
		}
	}
	s.fail(errors.New(reasonRevoked + ", and it could not be saved"))
}

// Rewrap implements node.Node.
func (h *Host) Rewrap(ctx context.Context, tenant string) (int, error) {
	t, err := h.borrowTimeline(tenant)
	if err != nil {
		return 0, err
	}
	return t.tenant.keyring.Rewrap(ctx, t.key)
}
