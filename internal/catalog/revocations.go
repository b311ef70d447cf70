package catalog

import (
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/yurt-sandbox/yurt/internal/wait"
)

const revocationRetry = 10 * time.Second

// revocations copies the revocations of API keys from Nomad to the store, where a restore of Nomad does not undo them.
// Every replica does so, since there are moments when none is the keeper.
type revocations struct {
	pending sync.Map // the place of a key's Variable, to the key's id
	more    bell
}

// observe is told of each change to the cached keys.
func (v *revocations) observe(old, now row[Key]) {
	if old.value != nil && now.index == 0 {
		v.pending.Store(place{old.tenant, keysPrefix + old.name}, old.value.ID)
		v.more.ring()
	}
}

func (v *revocations) run(ctx context.Context, c *Catalog) {
	for ctx.Err() == nil {
		rung := v.more.next()
		if err := v.store(ctx, c); err != nil && ctx.Err() == nil {
			c.log.Warn("a revocation of an API key is not yet noted in the store", "error", err)
			_ = wait.For(ctx, revocationRetry)
			continue
		}
		select {
		case <-ctx.Done():
		case <-rung:
		}
	}
}

func (v *revocations) store(ctx context.Context, c *Catalog) (failure error) {
	for at, id := range v.pending.Range {
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		// A key also drops out of a list when the API loses the right to see it. A read is refused then.
		index, err := load(ctx, c.nomad, at.(place), new(Key))
		if err == nil && index == 0 && c.store != nil {
			err = c.store.Shelf(at.(place).tenant).MarkRevoked(ctx, id.(string))
		}
		if cancel(); err == nil || statusOf(err) == http.StatusForbidden {
			v.pending.Delete(at)
		} else {
			failure = err
		}
	}
	return failure
}
