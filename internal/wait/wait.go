// Package wait lets time pass, unless a context ends first.
package wait

import (
	"context"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// Glance is the pause between two looks at something that is about to happen.
const Glance = 100 * time.Millisecond

// For returns the context's error if that ends before d has passed.
func For(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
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
