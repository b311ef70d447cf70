package sandbox

import (
	"context"
	"net/url"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

// keyCheckInterval is how often a node asks whether each of its tenants still lets it use their key.
const keyCheckInterval = 10 * time.Second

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
	last        lastKeys
}

func (h *Host) tenant(name string) *tenant {
	if known, ok := h.tenants.Load(name); ok {
		return known.(*tenant)
	}
	made, _ := h.tenants.LoadOrStore(name, &tenant{
		name: name, keyring: h.store.Repository(name).NewKeyring(), storingBase: semaphore.NewWeighted(1),
		fence: fenceReading{turn: semaphore.NewWeighted(1)},
		last:  lastKeys{shelf: h.store.Repository(name), file: filepath.Join(h.dataDir, "public-keys", url.QueryEscape(name)+".json")},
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
	return nil, fault.New(nodeapi.NoSlot, "this node has no slot or sandbox with the tenant's snapshot identity")
}

// checkKey asks Vault now. If the key is revoked, it also stops the tenant's sandboxes.
func (h *Host) checkKey(ctx context.Context, t *timeline) error {
	err := t.tenant.keyring.Check(ctx, t.key)
	if fault.CodeOf(err) == fault.KeyRevoked {
		h.evict(t.tenant)
	} else if err == nil {
		if err := t.tenant.last.refresh(t.tenant.keyring); err != nil {
			h.log.Warn("cannot store a tenant's public key yet", "tenant", t.tenant.name, "error", err)
		}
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
		t.keyring.Forget()
		if err := t.last.remove(); err != nil {
			h.log.Warn("cannot remove a tenant's public key", "tenant", name, "error", err)
		}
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

// Rewrap implements nodeapi.Node.
func (h *Host) Rewrap(ctx context.Context, tenant string) (int, error) {
	t, err := h.borrowTimeline(tenant)
	if err != nil {
		return 0, err
	}
	return t.tenant.keyring.Rewrap(ctx, t.key)
}

// SafeKey implements nodeapi.Node.
func (h *Host) SafeKey(ctx context.Context, request nodeapi.SafeKeyRequest) (snapshot.SafeKey, error) {
	t, err := h.borrowTimeline(request.Tenant)
	if err == nil {
		err = h.checkKey(ctx, t)
	}
	if err != nil {
		return snapshot.SafeKey{}, err
	}
	return t.tenant.keyring.SafeKey(ctx, t.key, request.DataKey)
}
