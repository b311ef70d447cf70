package auditlog

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/yurt-sandbox/yurt/internal/telemetry"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

const (
	// maxBacklog is how many entries may wait for one sink.
	maxBacklog = 20_000
	maxBatch   = 500
	retryEvery = time.Second
)

var (
	failures = telemetry.API.Counter("yurt_audit_failures_total", "Writes that an audit sink did not take.")
	dropped  = telemetry.API.Counter("yurt_audit_dropped_total", "Audit entries that were dropped, since a sink's backlog had no room.")
)

// queue is the backlog of one sink. A line leaves it only once the sink has taken it.
type queue struct {
	sink   sink
	lossy  bool
	log    *slog.Logger
	encode func(Entry) []byte
	added  chan struct{}

	mu      sync.Mutex
	lines   [][]byte
	dropped int
}

func newQueue(s sink, lossy bool, log *slog.Logger) *queue {
	failures.WithLabelValues() // so that the first failure shows as an increase
	dropped.WithLabelValues()
	return &queue{sink: s, lossy: lossy, log: log, added: make(chan struct{}, 1)}
}

func (q *queue) blocks() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return !q.lossy && len(q.lines) >= maxBacklog
}

// add takes the line of a request that was let in even if the backlog has filled since.
func (q *queue) add(line []byte, expendable bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if (expendable && len(q.lines) >= maxBacklog/2) || (q.lossy && len(q.lines) >= maxBacklog) {
		q.dropped++
		dropped.WithLabelValues().Inc()
		return
	}
	q.lines = append(q.lines, line)
	wait.TrySend(q.added, struct{}{})
}

func (q *queue) batch() [][]byte {
	q.mu.Lock()
	defer q.mu.Unlock()
	return slices.Clone(q.lines[:min(len(q.lines), maxBatch)])
}

func (q *queue) taken(count int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.lines = slices.Delete(q.lines, 0, min(count, len(q.lines)))
	if q.dropped > 0 {
		q.lines = append(q.lines, q.encode(Entry{Action: "audit.gap", Outcome: "dropped", Dropped: q.dropped}))
		q.dropped = 0
	}
}

// send runs until ctx has ended, and then until the backlog is empty or the sink fails.
func (q *queue) send(ctx context.Context) {
	for failing := false; ; {
		last := ctx.Err() != nil
		batch := q.batch()
		if len(batch) == 0 {
			if last {
				return
			}
			_ = wait.Until(ctx, q.added)
			continue
		}
		err := q.sink.write(batch)
		if err == nil {
			if q.taken(len(batch)); failing {
				q.log.Info("the audit sink takes entries again")
			}
			failing = false
			continue
		}
		failures.WithLabelValues().Inc()
		if !failing {
			q.log.Error("the audit sink fails; entries wait in memory", "error", err)
		}
		if failing = true; last {
			return
		}
		_ = wait.For(ctx, retryEvery) // after ctx has ended there is one more try
	}
}

func (q *queue) abandon() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, line := range q.lines {
		q.log.Error("an audit entry did not reach its sink", "entry", strings.TrimSpace(string(line)))
	}
	q.lines = nil
}
