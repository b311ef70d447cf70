package records

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/yurt-sandbox/yurt/internal/coalesce"
	"github.com/yurt-sandbox/yurt/internal/control/nomadvar"
	"github.com/yurt-sandbox/yurt/internal/hexid"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

// Nomad cannot list the Variables that changed since an index. So each tenant has a journal, one Variable that names
// the records which were written last. It is a hint: what it misses is found when the records are next listed in full.
const (
	JournalPrefix = "yurt/journal/"
	JournalName   = "sandboxes"
	JournalLength = 200
	// announceAfter lets a create answer first, and gathers other changes with it.
	announceAfter = 20 * time.Millisecond
	// announceEvery spaces out a replica's writes to one journal, so that the creates and kills of a busy tenant share them.
	announceEvery = 250 * time.Millisecond
)

type journal struct {
	journalPlace
	// Changes are the last ones, oldest first.
	Changes []RecordChange `json:"changes"`
}

// journalPlace counts a journal's changes. The epoch tells a journal from an earlier one that was purged.
type journalPlace struct {
	Epoch string `json:"epoch"`
	Count int    `json:"count"`
}

// RecordChange is one entry of a journal. It names a record, which the reader then fetches.
type RecordChange struct {
	ID string `json:"id"`
	// Index is that of the record as it was written, and 0 if it was erased.
	Index uint64 `json:"at,omitempty"`
}

// since returns the changes after a place, if the journal still has them all.
func (j *journal) since(p journalPlace) (_ []RecordChange, complete bool) {
	behind := j.Count - p.Count
	if (p.Epoch != "" && p.Epoch != j.Epoch) || behind > len(j.Changes) {
		return nil, false
	}
	return j.Changes[len(j.Changes)-max(behind, 0):], true
}

func (j *journal) with(changes []RecordChange) *journal {
	all := slices.Concat(j.Changes, changes)
	next := &journal{journalPlace{j.Epoch, j.Count + len(changes)}, all[max(0, len(all)-JournalLength):]}
	if next.Epoch == "" {
		next.Epoch = hexid.Random(8)
	}
	return next
}

// announcer writes this replica's changes to one tenant's journal, many in one write.
type announcer struct {
	journals *nomadvar.Table[journal]
	tenant   string
	writes   coalesce.Latest[struct{}]

	mu      sync.Mutex
	pending []RecordChange
	timer   *time.Timer // of the next write, if one is due
	wrote   time.Time
}

// note announces a change shortly.
func (a *announcer) note(change RecordChange) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.pending = append(a.pending, change); a.timer == nil {
		a.timer = time.AfterFunc(max(announceAfter, announceEvery-time.Since(a.wrote)), func() { a.flush(context.Background()) })
	}
}

// noteWithNext announces a change together with the next one, so it costs no write.
func (a *announcer) noteWithNext(change RecordChange) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.pending = append(a.pending, change)
}

// flush returns once the changes so far are announced, or that has failed.
func (a *announcer) flush(ctx context.Context) { _, _ = a.writes.Get(ctx) }

// flushInTurn is flush, once announceEvery has passed since the last write.
func (a *announcer) flushInTurn(ctx context.Context) {
	a.mu.Lock()
	turn := announceEvery - time.Since(a.wrote)
	a.mu.Unlock()
	if wait.For(ctx, turn) == nil {
		a.flush(ctx)
	}
}

func (a *announcer) write(ctx context.Context) (struct{}, error) {
	a.mu.Lock()
	changes := a.pending
	if a.timer != nil {
		a.timer.Stop()
	}
	if a.pending, a.timer = nil, nil; len(changes) > 0 {
		a.wrote = time.Now()
	}
	a.mu.Unlock()
	if len(changes) == 0 {
		return struct{}{}, nil
	}
	r, err := a.journals.Recall(ctx, a.tenant, JournalName)
	for err == nil && r.Err == nil {
		r.Value = r.Value.with(changes)
		if _, err = a.journals.Save(ctx, r); !errors.Is(err, nomadvar.ErrChanged) {
			break
		}
		r, err = a.journals.Read(ctx, a.tenant, JournalName)
	}
	if err = errors.Join(err, r.Err); err != nil {
		a.journals.Log.Warn("other replicas will learn of some changes late", "tenant", a.tenant, "error", err)
	}
	return struct{}{}, err
}
