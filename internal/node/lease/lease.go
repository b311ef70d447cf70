// Package lease is the node's half of fencing. A sandbox that the API could recover on another node may run only
// while it has a lease, which its node renews by reading Nomad. docs/internals/recovery.md has the protocol.
package lease

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/yurt-sandbox/yurt/internal/lifecycle"
)

// Lease is the time for which a VM may act. The zero value is that of a VM which needs none.
// Once it has lapsed only Restore brings it back, whatever a clock says later.
type Lease struct {
	mu    sync.Mutex
	until time.Time
	// valid ends when the lease lapses. It is nil while no lease is needed.
	valid context.Context
	lapse context.CancelFunc
}

// Restore grants the lease, lapsed or not, and reports which it was.
func (l *Lease) Restore(until time.Time) (hadLapsed bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if hadLapsed = l.lapsedLocked(); hadLapsed || l.valid == nil {
		l.valid, l.lapse = context.WithCancel(context.Background())
	}
	l.until = until
	return hadLapsed
}

// Extend reports false, and does nothing, if the lease has lapsed.
func (l *Lease) Extend(until time.Time) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.lapsedLocked() {
		return false
	}
	if until.After(l.until) {
		l.until = until
	}
	return true
}

// Waive lets the VM act with no lease from now on.
func (l *Lease) Waive() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.valid = nil
}

// End returns when the lease runs out, which is the zero time once it has lapsed.
func (l *Lease) End() (_ time.Time, needed bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.lapsedLocked() {
		return time.Time{}, true
	}
	return l.until, l.valid != nil
}

// Lapsed reports whether the VM must be frozen.
func (l *Lease) Lapsed() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.lapsedLocked()
}

func (l *Lease) lapsedLocked() bool {
	if l.valid == nil {
		return false
	}
	// The monotonic clock stands still while a machine is suspended, and the wall clock can be set back.
	if now := time.Now(); !now.Before(l.until) || !now.Round(0).Before(l.until) {
		l.lapse()
	}
	return l.valid.Err() != nil
}

// AtMost shortens a wait so that it ends when the lease does.
func (l *Lease) AtMost(wait time.Duration) time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.valid == nil || l.lapsedLocked() {
		return wait
	}
	return min(wait, time.Until(l.until))
}

// Within derives a context that also ends when the lease lapses.
func (l *Lease) Within(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.valid == nil {
		return ctx, cancel
	}
	stop := context.AfterFunc(l.valid, cancel)
	return ctx, func() { stop(); cancel() }
}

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
