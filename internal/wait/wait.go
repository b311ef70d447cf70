// Package wait waits for time to pass or for a channel, unless a context ends first.
package wait

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// Glance is the pause between two looks at something that is about to happen.
const Glance = 100 * time.Millisecond

// For returns the context's error if that ends before d has passed.
func For(ctx context.Context, d time.Duration) error { return Until(ctx, time.After(d)) }

// Until waits for c to yield a value or be closed. It returns the context's error if that ends first.
func Until[T any](ctx context.Context, c <-chan T) error {
	select {
	case <-c:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// AfterClose calls f in a goroutine of its own once c is closed, unless the context ends first.
func AfterClose(ctx context.Context, c <-chan struct{}, f func()) {
	go func() {
		if Until(ctx, c) == nil {
			f()
		}
	}()
}

// AtMost calls f, and reports whether it returned within d. If not, f runs on.
func AtMost(d time.Duration, f func()) bool {
	done := make(chan struct{})
	go func() {
		defer close(done)
		f()
	}()
	select {
	case <-done:
		return true
	case <-time.After(d):
		return false
	}
}

// Closed reports at once whether c, on which nothing is ever sent, is closed.
func Closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// TrySend drops value if c has no room for it.
func TrySend[T any](c chan<- T, value T) {
	select {
	case c <- value:
	default:
	}
}

// Every calls f at each interval until the context ends. A call that overruns is followed by the next at once.
func Every(ctx context.Context, interval time.Duration, f func()) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			f()
		case <-ctx.Done():
			return
		}
	}
}

// Backoff gives pauses that double from first up to last.
func Backoff(first, last time.Duration) backoff.BackOff {
	return &backoff.ExponentialBackOff{InitialInterval: first, MaxInterval: last, Multiplier: 2}
}

// Bell wakes all who wait for it.
type Bell struct {
	mu   sync.Mutex
	rung chan struct{}
}

// Next returns a channel that is closed at the next ring.
func (b *Bell) Next() <-chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.rung == nil {
		b.rung = make(chan struct{})
	}
	return b.rung
}

// Ring closes the channel that Next has returned.
func (b *Bell) Ring() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.rung != nil {
		close(b.rung)
		b.rung = nil
	}
}

// Ages times how long things have stayed as they are, over rounds of looking at them. It is for one goroutine.
type Ages[K comparable] struct {
	// Now is time.Now if nil.
	Now func() time.Time

	last, current map[K]time.Time
}

// Time reads the clock that the ages go by.
func (a *Ages[K]) Time() time.Time {
	if a.Now != nil {
		return a.Now()
	}
	return time.Now()
}

// Begin starts a round. What the round before did not ask about is forgotten.
func (a *Ages[K]) Begin() { a.last, a.current = a.current, map[K]time.Time{} }

// Age returns how long ago the first of an unbroken run of rounds asked about key.
func (a *Ages[K]) Age(key K) time.Duration {
	now := a.Time()
	a.current[key] = cmp.Or(a.current[key], a.last[key], now)
	return now.Sub(a.current[key])
}
