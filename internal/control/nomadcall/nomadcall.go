// Package nomadcall is what all calls to Nomad share: their options, their errors, and blocking queries that keep a cache current.
package nomadcall

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"sync"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"golang.org/x/time/rate"

	"github.com/yurt-sandbox/yurt/internal/coalesce"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

const (
	// BlockFor is how long Nomad holds a query while nothing changes.
	BlockFor = 30 * time.Second
	// watchPause gathers a burst of changes into one query.
	watchPause = 50 * time.Millisecond
)

// A Poller waits until Nomad's index is past the given one, takes in what is there, and returns
// the new index. Given 0, it does not wait.
type Poller func(ctx context.Context, after uint64) (uint64, error)

// Follow polls until ctx ends, and calls changed after each change.
func Follow(ctx context.Context, log *slog.Logger, poll Poller, changed func()) {
	var index uint64
	failing := false
	for pause := time.Duration(0); wait.For(ctx, pause) == nil; {
		pollCtx, cancel := context.WithTimeout(ctx, BlockFor+Timeout)
		next, err := poll(pollCtx, index)
		cancel()
		if err != nil {
			if !failing && ctx.Err() == nil {
				log.Warn("lost touch with Nomad", "error", err)
			}
			index, pause, failing = 0, time.Second, true
			continue
		}
		if failing {
			log.Info("back in touch with Nomad")
		}
		if next != index {
			changed()
		}
		index, pause, failing = max(next, 1), watchPause, false
	}
}

// Blocking returns the options of a query across all tenants that waits for an index past after.
func Blocking(ctx context.Context, after uint64) *nomad.QueryOptions {
	q := Query(ctx, nomad.AllNamespacesNamespace)
	q.WaitIndex, q.WaitTime = after, BlockFor
	return q
}

// Feed holds the last answer to one query of Nomad. Its values are never changed in place.
type Feed[T any] struct {
	Fetch func(q *nomad.QueryOptions, previous T) (T, uint64, error)

	mu     sync.Mutex
	Value  T
	index  uint64
	stored time.Time
}

// Cached returns what Nomad last said, which is the zero T before it has said anything.
func (f *Feed[T]) Cached() T {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.Value
}

// Fresh returns what Nomad says now.
func (f *Feed[T]) Fresh(ctx context.Context) (T, error) {
	_, err := f.Poll(ctx, 0)
	return f.Cached(), err
}

// Poll is the feed's Poller. It keeps Nomad's answer unless a newer one arrived meanwhile.
func (f *Feed[T]) Poll(ctx context.Context, after uint64) (uint64, error) {
	asked := time.Now()
	value, index, err := f.Fetch(Blocking(ctx, after), f.Cached())
	if err != nil {
		return 0, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	// Answers can overtake each other. An index may also go back, when Nomad is restored from a snapshot.
	if index >= f.index || asked.After(f.stored) {
		f.Value, f.index, f.stored = value, index, time.Now()
	}
	return index, nil
}

const (
	lookupsPerSecond = 10
	lookupBurst      = 50
	// sharedPause comes before each shared refresh. It is longer than a new record takes to reach its journal.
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

// Timeout bounds a call to Nomad or a node that should be quick.
const Timeout = 15 * time.Second

// Detach returns a context for cleaning up, which must go on after ctx has ended.
func Detach(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), Timeout)
}

func Query(ctx context.Context, tenant string) *nomad.QueryOptions {
	return (&nomad.QueryOptions{Namespace: tenant}).WithContext(ctx)
}

func Write(ctx context.Context, tenant string) *nomad.WriteOptions {
	return (&nomad.WriteOptions{Namespace: tenant}).WithContext(ctx)
}

// Failure tells the caller that Nomad failed and keeps the details for the log. It returns nil for nil.
func Failure(err error, action string) error {
	if err == nil {
		return nil
	}
	cause := fmt.Errorf("%s: %w", action, err)
	if Status(err) == http.StatusForbidden {
		return fault.Wrap(cause, fault.Unavailable, "Nomad refused yurt's token; unless a Nomad server is just starting, it needs the policy in jobs/policies/api.hcl")
	}
	return fault.Wrap(cause, fault.Unavailable, "a call to Nomad failed; try again")
}

// Status returns the HTTP status of Nomad's reply, or 0 if there was no reply.
func Status(err error) int {
	if reply, ok := errors.AsType[nomad.UnexpectedResponseError](err); ok {
		return reply.StatusCode()
	}
	return 0
}
