package catalog

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"
)

// Nomad cannot list the Variables that changed since an index. So each tenant has a journal, one Variable that names
// the records which were written last. It is a hint: what it misses is found when the records are next listed in full.
const (
	journalPrefix = "yurt/journal/"
	journalName   = "sandboxes"
	journalLength = 200
	// announceAfter lets a create answer first, and gathers other changes with it.
	announceAfter = 20 * time.Millisecond
)

type journal struct {
	journalPlace
	// Changes are the last ones, oldest first.
	Changes []recordChange `json:"changes"`
}

// journalPlace counts a journal's changes. The epoch tells a journal from an earlier one that was purged.
type journalPlace struct {
	Epoch string `json:"epoch"`
	Count int    `json:"count"`
}

type recordChange struct {
	ID string `json:"id"`
	// Index is that of the record as it was written, and 0 if it was erased.
	Index uint64 `json:"at,omitempty"`
}

// since returns the changes after a place, if the journal still has them all.
func (j *journal) since(p journalPlace) (_ []recordChange, complete bool) {
	behind := j.Count - p.Count
	if (p.Epoch != "" && p.Epoch != j.Epoch) || behind > len(j.Changes) {
		return nil, false
	}
	return j.Changes[len(j.Changes)-max(behind, 0):], true
}

func (j *journal) with(changes []recordChange) *journal {
	all := slices.Concat(j.Changes, changes)
	next := &journal{journalPlace{j.Epoch, j.Count + len(changes)}, all[max(0, len(all)-journalLength):]}
	if next.Epoch == "" {
		next.Epoch = randomHex(8)
	}
	return next
}

// announcer writes this replica's changes to one tenant's journal, many in one write.
type announcer struct {
	journals *table[journal]
	tenant   string
	writes   latest[struct{}]

	mu      sync.Mutex
	pending []recordChange
}

func newAnnouncer(journals *table[journal], tenant string) *announcer {
	a := &announcer{journals: journals, tenant: tenant}
	a.writes.compute = a.write
	return a
}

// note announces a change shortly.
func (a *announcer) note(change recordChange) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.pending = append(a.pending, change); len(a.pending) == 1 {
		time.AfterFunc(announceAfter, func() { a.flush(context.Background()) })
	}
}

// flush returns once the changes so far are announced, or that has failed.
func (a *announcer) flush(ctx context.Context) { _, _ = a.writes.get(ctx) }

func (a *announcer) write(ctx context.Context) (struct{}, error) {
	a.mu.Lock()
	changes := a.pending
	a.pending = nil
	a.mu.Unlock()
	if len(changes) == 0 {
		return struct{}{}, nil
	}
	r, err := a.journals.recall(ctx, a.tenant, journalName)
	for err == nil && r.err == nil {
		r.value = r.value.with(changes)
		if _, err = a.journals.save(ctx, r); !errors.Is(err, errChanged) {
			break
		}
		r, err = a.journals.read(ctx, a.tenant, journalName)
	}
	if err = errors.Join(err, r.err); err != nil {
		a.journals.log.Warn("other replicas will learn of some changes late", "tenant", a.tenant, "error", err)
	}
	return struct{}{}, err
}
