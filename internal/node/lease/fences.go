package lease

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/yurt-sandbox/yurt/internal/lifecycle"
)

// Reader reads from Nomad what the API has written about a node's sandboxes. *fence.Reader is one.
type Reader interface {
	// Raised reports whether the API suspects any of the tenant's sandboxes on this node.
	Raised(context.Context) (bool, error)
	Verdict(ctx context.Context, id string, generation int) (lifecycle.Verdict, error)
}

// Fences lets one read of the node's fence renew the leases of all of a tenant's sandboxes.
type Fences struct {
	readings sync.Map // tenant to *reading
}

type reading struct {
	turn   *semaphore.Weighted
	asked  time.Time
	raised bool
}

// Read returns a reading that is younger than maxAge, and when it was asked for.
func (f *Fences) Read(ctx context.Context, tenant string, nomad Reader, maxAge time.Duration) (asked time.Time, raised bool, _ error) {
	stored, _ := f.readings.LoadOrStore(tenant, &reading{turn: semaphore.NewWeighted(1)})
	last := stored.(*reading)
	if err := last.turn.Acquire(ctx, 1); err != nil {
		return asked, false, err
	}
	defer last.turn.Release(1)
	if now := time.Now(); now.Sub(last.asked) >= maxAge {
		raised, err := nomad.Raised(ctx)
		if err != nil {
			return asked, false, err
		}
		last.asked, last.raised = now, raised
	}
	return last.asked, last.raised, nil
}
