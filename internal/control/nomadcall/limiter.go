package nomadcall

import (
	"context"
	"time"

	"golang.org/x/time/rate"

	"github.com/yurt-sandbox/yurt/internal/coalesce"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

const (
	lookupsPerSecond = 10
	lookupBurst      = 50
	// sharedPause comes before each shared refresh. It is far longer than a new record takes to reach its journal.
	sharedPause = 500 * time.Millisecond
	// RelistCost is what a list of all records counts for, in lookups.
	RelistCost = 10
)

// Limiter limits the calls to Nomad that anybody can cause, by naming a key or a sandbox that is not in memory.
// It refuses nobody, since a key made a moment ago looks just like a wrong one. Past the limit, requests
// wait for one refresh of the cache that they all share, and are then answered from memory.
type Limiter struct {
	Lookups *rate.Limiter
	Shared  coalesce.Latest[struct{}]
}

// NewLimiter returns a limiter whose callers share one call of refresh once they are past the limit.
func NewLimiter(refresh Poller) *Limiter {
	r := &Limiter{Lookups: rate.NewLimiter(lookupsPerSecond, lookupBurst)}
	r.Shared.Compute = func(ctx context.Context) (struct{}, error) {
		err := wait.For(ctx, sharedPause)
		if err == nil {
			_, err = refresh(ctx, 0)
		}
		return struct{}{}, err
	}
	return r
}

// Take reports whether the caller may ask Nomad itself. If not, the cache has been refreshed since Take was called.
func (r *Limiter) Take(ctx context.Context, cost int) (mayAsk bool, _ error) {
	if r.Lookups.AllowN(time.Now(), cost) {
		return true, nil
	}
	_, err := r.Shared.Get(ctx)
	return false, err
}
