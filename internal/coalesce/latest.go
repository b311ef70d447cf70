// Package coalesce lets many callers share one run of something costly.
package coalesce

import (
	"context"
	"sync"
	"time"

	"github.com/yurt-sandbox/yurt/internal/wait"
)

// timeout bounds one computation, which goes on when its callers leave.
const timeout = 15 * time.Second

// Latest shares a costly computation among callers, and gives each a result that was begun after
// it asked. However many ask, one computation runs at a time.
type Latest[T any] struct {
	Compute func(context.Context) (T, error)

	mu      sync.Mutex
	running bool
	next    *outcome[T]
	last    T
}

type outcome[T any] struct {
	done  chan struct{}
	value T
	err   error
}

// Get waits for a computation that begins after the call.
func (l *Latest[T]) Get(ctx context.Context) (T, error) {
	l.mu.Lock()
	if l.next == nil {
		l.next = &outcome[T]{done: make(chan struct{})}
	}
	if !l.running {
		l.running = true
		go l.run(ctx)
	}
	next := l.next
	l.mu.Unlock()
	if err := wait.Until(ctx, next.done); err != nil {
		var none T
		return none, err
	}
	return next.value, next.err
}

// run computes until nobody is waiting.
func (l *Latest[T]) run(ctx context.Context) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.next != nil {
		o := l.next
		l.next = nil
		l.mu.Unlock()
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), timeout)
		o.value, o.err = l.Compute(ctx)
		cancel()
		l.mu.Lock()
		if o.err == nil {
			l.last = o.value
		}
		close(o.done)
	}
	l.running = false
}

// Cached returns the last result, or the zero T.
func (l *Latest[T]) Cached() T {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.last
}
