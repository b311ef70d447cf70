package sandbox

import (
	"context"
	"sync"
	"time"
)

// lease is the time for which a VM may act. The zero value is that of a VM which needs none.
// Once it has lapsed only restore brings it back, whatever a clock says later.
type lease struct {
	mu    sync.Mutex
	until time.Time
	// held ends when the lease lapses. It is nil while no lease is needed.
	held  context.Context
	lapse context.CancelFunc
}

// restore grants the lease, lapsed or not, and reports which it was.
func (l *lease) restore(until time.Time) (hadLapsed bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if hadLapsed = l.lapsedLocked(); hadLapsed || l.held == nil {
		l.held, l.lapse = context.WithCancel(context.Background())
	}
	l.until = until
	return hadLapsed
}

// extend reports false, and does nothing, if the lease has lapsed.
func (l *lease) extend(until time.Time) bool {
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

// waive lets the VM act with no lease from now on.
func (l *lease) waive() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.held = nil
}

// end returns when the lease runs out, which is the zero time once it has lapsed.
func (l *lease) end() (_ time.Time, needed bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.lapsedLocked() {
		return time.Time{}, true
	}
	return l.until, l.held != nil
}

func (l *lease) lapsed() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.lapsedLocked()
}

func (l *lease) lapsedLocked() bool {
	if l.held == nil {
		return false
	}
	// The monotonic clock stands still while a machine is suspended, and the wall clock can be set back.
	if now := time.Now(); !now.Before(l.until) || !now.Round(0).Before(l.until) {
		l.lapse()
	}
	return l.held.Err() != nil
}

// atMost shortens a wait so that it ends when the lease does.
func (l *lease) atMost(wait time.Duration) time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.held == nil || l.lapsedLocked() {
		return wait
	}
	return min(wait, time.Until(l.until))
}

// within derives a context that also ends when the lease lapses.
func (l *lease) within(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.held == nil {
		return ctx, cancel
	}
	stop := context.AfterFunc(l.held, cancel)
	return ctx, func() { stop(); cancel() }
}
