package node

import (
	"context"
	mathrand "math/rand/v2"
	"slices"
	"sync"

	"github.com/yurt-sandbox/yurt/internal/node/sandbox"
	"github.com/yurt-sandbox/yurt/internal/template"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

const uidRange = 1 << 24

// table has a node's sandboxes. One that has ended stays for as long as its allocation.
type table struct {
	mu        sync.Mutex
	sandboxes []*sandbox.Sandbox          // oldest first
	latest    map[string]*sandbox.Sandbox // by id, the last to have it
	// slots are the unclaimed ones, oldest first. slotsChanged rings when one may have become free.
	slots        []*sandbox.Sandbox
	slotsChanged wait.Bell
	cancelled    cancelledStarts
}

// add makes a sandbox known. The caller holds mu.
func (t *table) add(s *sandbox.Sandbox) {
	t.sandboxes = append(t.sandboxes, s)
	if other := t.latest[s.ID()]; other == nil || other.Record().MadeAt.Before(s.Record().MadeAt) || other.Ended() && !s.Ended() {
		t.latest[s.ID()] = s
	}
	if s.Spec().Pool != "" {
		t.slots = append(t.slots, s)
		t.refreshSlots()
	}
}

func (t *table) forget(s *sandbox.Sandbox) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.sandboxes = slices.DeleteFunc(t.sandboxes, func(other *sandbox.Sandbox) bool { return other == s })
	if t.latest[s.ID()] == s {
		delete(t.latest, s.ID())
	}
	t.refreshSlots()
}

// refreshSlots drops the slots that are used up, and wakes the claims that wait. The caller holds mu.
func (t *table) refreshSlots() {
	t.slots = slices.DeleteFunc(t.slots, func(s *sandbox.Sandbox) bool { return !s.Record().Status.Unclaimed() })
	t.slotsChanged.Ring()
}

// freeUID returns a uid that no sandbox has. The caller holds mu.
func (t *table) freeUID() int {
	for {
		uid := sandbox.TemplateUID + 1 + mathrand.IntN(uidRange)
		if !slices.ContainsFunc(t.sandboxes, func(s *sandbox.Sandbox) bool { return s.Record().UID == uid }) {
			return uid
		}
	}
}

func (t *table) lockedFreeUID() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.freeUID()
}

func (t *table) all() []*sandbox.Sandbox {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.sandboxes)
}

func (t *table) live() []*sandbox.Sandbox {
	return slices.DeleteFunc(t.all(), (*sandbox.Sandbox).Ended)
}

// find returns the newest that matches, or nil.
func (t *table) find(match func(*sandbox.Sandbox) bool) *sandbox.Sandbox {
	for _, s := range slices.Backward(t.all()) {
		if match(s) {
			return s
		}
	}
	return nil
}

func (t *table) latestOf(id string) *sandbox.Sandbox {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.latest[id]
}

// inUse finds a sandbox that has a user. To the API, a slot is no sandbox yet.
func (t *table) inUse(id string) (*sandbox.Sandbox, error) {
	if s := t.latestOf(id); s != nil && s.Record().Status.InUse() {
		return s, nil
	}
	return nil, sandbox.ErrNotFound(id)
}

// running finds a sandbox that can serve its user now.
func (t *table) running(ctx context.Context, id string) (*sandbox.Sandbox, error) {
	s, err := t.inUse(id)
	if err != nil {
		return nil, err
	}
	return s, s.AwaitRunning(ctx)
}

// templatesInUse returns the templates of the live sandboxes whose tenant matches.
func (t *table) templatesInUse(match func(tenant string) bool) (used []template.Snapshot) {
	for _, s := range t.live() {
		if match(s.Spec().Tenant) {
			used = append(used, s.Record().Template)
		}
	}
	return used
}

func (t *table) filesUsedBy(tenant string) (paths []string) {
	for _, used := range t.templatesInUse(func(other string) bool { return other == tenant }) {
		paths = append(paths, used.BaseDisk, used.TopDisk, used.ModulesDisk, used.Dir)
	}
	return paths
}
