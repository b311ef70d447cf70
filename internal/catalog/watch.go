package catalog

import (
	"context"
	"log/slog"
	"sync"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/wait"
)

const (
	// blockFor is how long Nomad holds a query while nothing changes.
	blockFor = 30 * time.Second
	// watchPause gathers a burst of changes into one query.
	watchPause = 50 * time.Millisecond
)

// A poller waits until Nomad's index is past the given one, takes in what is there, and returns
// the new index. Given 0, it does not wait.
type poller func(ctx context.Context, after uint64) (uint64, error)

// follow polls until ctx ends, and calls changed after each change.
func follow(ctx context.Context, log *slog.Logger, poll poller, changed func()) {
	var index uint64
	failing := false
	for pause := time.Duration(0); wait.For(ctx, pause) == nil; {
		pollCtx, cancel := context.WithTimeout(ctx, blockFor+callTimeout)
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

// blocking returns the options of a query across all tenants that waits for an index past after.
func blocking(ctx context.Context, after uint64) *nomad.QueryOptions {
	q := query(ctx, nomad.AllNamespacesNamespace)
	q.WaitIndex, q.WaitTime = after, blockFor
	return q
}

// feed holds the last answer to one query of Nomad. Its values are never changed in place.
type feed[T any] struct {
	fetch func(q *nomad.QueryOptions, previous T) (T, uint64, error)

	mu     sync.Mutex
	value  T
	index  uint64
	stored time.Time
}

// cached returns what Nomad last said, which is the zero T before it has said anything.
func (f *feed[T]) cached() T {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.value
}

// fresh returns what Nomad says now.
func (f *feed[T]) fresh(ctx context.Context) (T, error) {
	_, err := f.poll(ctx, 0)
	return f.cached(), err
}

func (f *feed[T]) poll(ctx context.Context, after uint64) (uint64, error) {
	asked := time.Now()
	value, index, err := f.fetch(blocking(ctx, after), f.cached())
	if err != nil {
		return 0, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	// Answers can overtake each other. An index may also go back, when Nomad is restored from a snapshot.
	if index >= f.index || asked.After(f.stored) {
		f.value, f.index, f.stored = value, index, time.Now()
	}
	return index, nil
}

// latest shares a costly computation among callers, and gives each a result that was begun after
// it asked. However many ask, one computation runs at a time.
type latest[T any] struct {
	compute func(context.Context) (T, error)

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

func (l *latest[T]) get(ctx context.Context) (T, error) {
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
	select {
	case <-next.done:
		return next.value, next.err
	case <-ctx.Done():
		var none T
		return none, ctx.Err()
	}
}

// run computes until nobody is waiting.
func (l *latest[T]) run(ctx context.Context) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.next != nil {
		o := l.next
		l.next = nil
		l.mu.Unlock()
		ctx, cancel := detach(ctx)
		o.value, o.err = l.compute(ctx)
		cancel()
		l.mu.Lock()
		if o.err == nil {
			l.last = o.value
		}
		close(o.done)
	}
	l.running = false
}

// cached returns the last result, or the zero T.
func (l *latest[T]) cached() T {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.last
}
