// Package keys is what a node holds of its tenants' snapshot keys, and how it learns that one is revoked.
// A node has no access of its own to a tenant's key: it uses the identity of one of the tenant's tasks.
package keys

import (
	"context"
	"log/slog"
	"maps"
	"net/url"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

// checkInterval is how often a node asks whether each of its tenants still lets it use their key.
const checkInterval = 10 * time.Second

// Key is one allocation's access to its tenant's key.
type Key interface {
	snapshot.Wrapper
	Close(context.Context) error
}

// Tenants holds the keys of all of a node's tenants.
type Tenants struct {
	Store *snapshot.Store
	// Dir is where the tenants' public keys are kept.
	Dir string
	Log *slog.Logger
	// Revoked is called at each check that finds a tenant's key revoked.
	Revoked func(*Tenant)

	mu      sync.Mutex
	tenants map[string]*Tenant
}

// Tenant is what the sandboxes of one tenant share on a node.
type Tenant struct {
	Name    string
	Keyring *snapshot.Keyring
	// StoringBase is taken while a template is stored, so that two sandboxes do not both store it.
	StoringBase *semaphore.Weighted

	node     *Tenants
	last     lastKeys
	checking atomic.Bool

	mu         sync.Mutex
	identities []*Identity
	// basesTried has when each template was last stored ahead of a snapshot.
	basesTried map[string]time.Time
}

// baseRetry is well within the time for which the store keeps a template that no snapshot uses.
const baseRetry = time.Hour

// BaseIsDue reports true at most once in a while for each template, to the sandbox that is to store it.
func (t *Tenant) BaseIsDue(template string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	maps.DeleteFunc(t.basesTried, func(_ string, at time.Time) bool { return time.Since(at) > baseRetry })
	_, tried := t.basesTried[template]
	if !tried {
		t.basesTried[template] = time.Now()
	}
	return !tried
}

// Identity is a task's way to its tenant's key.
type Identity struct {
	Tenant *Tenant
	Key    Key

	life   context.Context
	madeAt time.Time
}

func (ts *Tenants) Of(name string) *Tenant {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	if ts.tenants == nil {
		ts.tenants = map[string]*Tenant{}
	}
	if ts.tenants[name] == nil {
		ts.tenants[name] = &Tenant{
			Name: name, Keyring: ts.Store.Repository(name).NewKeyring(), StoringBase: semaphore.NewWeighted(1), node: ts,
			basesTried: map[string]time.Time{},
			last:       lastKeys{repo: ts.Store.Repository(name), file: filepath.Join(ts.Dir, url.QueryEscape(name)+".json")},
		}
	}
	return ts.tenants[name]
}

// Share lets the node use the identity for work that belongs to no sandbox, until life ends.
func (id *Identity) Share(life context.Context, madeAt time.Time) {
	id.life, id.madeAt = life, madeAt
	id.Tenant.mu.Lock()
	defer id.Tenant.mu.Unlock()
	id.Tenant.identities = append(id.Tenant.identities, id)
}

// shared returns the identities newest first, since the newest has the longest to live.
func (t *Tenant) shared() []*Identity {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.identities = slices.DeleteFunc(t.identities, func(id *Identity) bool { return id.life.Err() != nil })
	return slices.SortedStableFunc(slices.Values(t.identities), func(a, b *Identity) int { return b.madeAt.Compare(a.madeAt) })
}

// Any returns an identity of any of the tenant's slots and sandboxes.
func (ts *Tenants) Any(name string) (*Identity, error) {
	ts.mu.Lock()
	t := ts.tenants[name]
	ts.mu.Unlock()
	if t != nil {
		if shared := t.shared(); len(shared) > 0 {
			return shared[0], nil
		}
	}
	return nil, fault.New(nodeapi.NoSlot, "this node has no slot or sandbox with the tenant's snapshot identity")
}

// Checked is Any, once Vault has said that the key is not revoked.
func (ts *Tenants) Checked(ctx context.Context, name string) (*Identity, error) {
	id, err := ts.Any(name)
	if err != nil {
		return nil, err
	}
	return id, id.Check(ctx)
}

// Check asks Vault now whether the key may be used.
func (id *Identity) Check(ctx context.Context) error {
	t := id.Tenant
	err := t.Keyring.Check(ctx, id.Key)
	if fault.CodeOf(err) == fault.KeyRevoked {
		t.last.revoked()
		t.node.Revoked(t)
	} else if err == nil {
		if err := t.last.refresh(t.Keyring); err != nil {
			t.node.Log.Warn("cannot store a tenant's public key yet", "tenant", t.Name, "error", err)
		}
	}
	return err
}

// Watch checks every tenant's key until ctx ends. Each check has a goroutine, so a tenant whose Vault hangs delays no other.
func (ts *Tenants) Watch(ctx context.Context) {
	checkAll := func() {
		ts.mu.Lock()
		defer ts.mu.Unlock()
		for _, t := range ts.tenants {
			if !t.checking.Swap(true) {
				go func() {
					defer t.checking.Store(false)
					t.Recheck(ctx)
				}()
			}
		}
	}
	checkAll() // until then, the sandboxes of an earlier process have no key to be saved under
	wait.Every(ctx, checkInterval, checkAll)
}

// Recheck is one round of Watch for one tenant.
func (t *Tenant) Recheck(ctx context.Context) {
	shared := t.shared()
	if len(shared) == 0 {
		// With no identity the node could not learn of a revocation, so it keeps nothing in clear.
		t.Keyring.Forget()
		if err := t.last.remove(); err != nil {
			t.node.Log.Warn("cannot remove a tenant's public key", "tenant", t.Name, "error", err)
		}
		return
	}
	var err error
	// A second identity is tried in case the fault is with the first.
	for _, id := range shared[:min(2, len(shared))] {
		if err = id.Check(ctx); err == nil || fault.CodeOf(err) == fault.KeyRevoked {
			return
		}
	}
	t.node.Log.Debug("cannot tell whether a tenant's key is revoked", "tenant", t.Name, "error", err)
}
