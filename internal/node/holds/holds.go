// Package holds releases a node's holds in the snapshot store, and keeps trying while the store is away.
// A hold keeps the collector from the snapshots that a VM builds on.
package holds

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

const (
	retryInterval  = 5 * time.Second
	releaseTimeout = 10 * time.Second
)

// Releaser is safe for concurrent use.
type Releaser struct {
	Log *slog.Logger

	mu     sync.Mutex
	failed []failure
}

type failure struct {
	lineage *snapshot.Lineage
	since   time.Time
}

// Release closes a lineage, now or once the store is back.
func (r *Releaser) Release(ctx context.Context, lineage *snapshot.Lineage) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), releaseTimeout)
	defer cancel()
	if err := lineage.Close(ctx); err != nil {
		r.Log.Warn("cannot release a hold on the store, and will try again", "error", err)
		r.retryLater(failure{lineage, time.Now()})
	}
}

func (r *Releaser) retryLater(f failure) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.failed = append(r.failed, f)
}

// Run retries until ctx ends. A late release is safe, since no later VM takes the name of an earlier one's hold.
func (r *Releaser) Run(ctx context.Context) {
	wait.Every(ctx, retryInterval, func() {
		ctx, cancel := context.WithTimeout(ctx, releaseTimeout)
		defer cancel()
		r.mu.Lock()
		failed := r.failed
		r.failed = nil
		r.mu.Unlock()
		for _, f := range failed {
			if time.Since(f.since) <= snapshot.HoldGrace && f.lineage.Close(ctx) != nil {
				r.retryLater(f)
			}
		}
	})
}
