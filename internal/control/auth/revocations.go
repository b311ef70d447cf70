package auth

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"sync"
	"time"

	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/control/nomadvar"
	"github.com/yurt-sandbox/yurt/internal/sorted"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

const revocationRetry = 10 * time.Second

// revocations copies the revocations of API keys from Nomad to the store, where a restore of Nomad does not undo them.
// Every replica does so, since there are moments when none is the leader.
type revocations struct {
	more wait.Bell

	mu      sync.Mutex
	pending map[nomadvar.Path]string // the place of a key's Variable, to the key's id
}

// observe is told of each change to the cached keys.
func (v *revocations) observe(old, now nomadvar.Row[Key]) {
	if old.Value != nil && now.Index == 0 {
		v.mu.Lock()
		defer v.mu.Unlock()
		v.pending[nomadvar.Path{Namespace: old.Tenant, Name: KeysPrefix + old.Name}] = old.Value.ID
		v.more.Ring()
	}
}

// CopyRevocations writes each revocation to the store, until ctx ends.
func (ks *Keys) CopyRevocations(ctx context.Context) {
	v := &ks.revoked
	for ctx.Err() == nil {
		rung := v.more.Next()
		if err := v.store(ctx, ks); err != nil && ctx.Err() == nil {
			ks.log.Warn("a revocation of an API key is not yet noted in the store", "error", err)
			_ = wait.For(ctx, revocationRetry)
			continue
		}
		_ = wait.Until(ctx, rung)
	}
}

func (v *revocations) store(ctx context.Context, ks *Keys) (failure error) {
	v.mu.Lock()
	pending := maps.Clone(v.pending)
	v.mu.Unlock()
	for at, id := range sorted.MapFunc(pending, func(a, b nomadvar.Path) int { return cmp.Compare(a.String(), b.String()) }) {
		ctx, cancel := context.WithTimeout(ctx, nomadcall.Timeout)
		// A key also drops out of a list when the API loses the right to see it. A read is refused then.
		index, err := nomadvar.Load(ctx, ks.nomad, at, new(Key))
		if err == nil && index == 0 && ks.store != nil {
			err = ks.store.Repository(at.Namespace).MarkRevoked(ctx, id)
		}
		if cancel(); err == nil || nomadcall.Status(err) == http.StatusForbidden {
			v.mu.Lock()
			delete(v.pending, at)
			v.mu.Unlock()
		} else {
			failure = err
		}
	}
	return failure
}
