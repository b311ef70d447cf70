package catalog

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"strings"
	"sync"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"golang.org/x/sync/errgroup"
)

const (
	// trustFor is how long a table may go without word from Nomad and still be believed.
	trustFor      = 2 * blockFor
	parallelReads = 8
)

// row is one Variable of a table. Its value is shared, and never changed in place.
type row[T any] struct {
	tenant, name string
	index        uint64
	value        *T
	stored       *T    // the value at index, which a writer leaves as it is; nil if there is none
	err          error // set in place of value if this release cannot read it
}

// table mirrors the Variables under one prefix, in every tenant's namespace.
// It reads each Variable once for each change.
type table[T any] struct {
	nomad  *nomad.Client
	log    *slog.Logger
	prefix string
	tag    func(*T) string // a second way to ask whether a row exists; may be nil
	// indexed is told of each change to the cached rows, in order. A row that is not there is zero.
	indexed func(old, now row[T])

	mu     sync.RWMutex
	rows   map[string][]row[T] // by name; only by mischief do two tenants share one
	tags   map[string]int
	polled time.Time
	// dropped keeps a read that was overtaken by the row's removal from bringing the row back.
	dropped map[place]removal
}

type removal struct {
	index uint64
	at    time.Time
}

func newTable[T any](client *nomad.Client, log *slog.Logger, prefix string, tag func(*T) string) *table[T] {
	return &table[T]{
		nomad: client, log: log, prefix: prefix, tag: tag, indexed: func(_, _ row[T]) {},
		rows: map[string][]row[T]{}, tags: map[string]int{}, dropped: map[place]removal{},
	}
}

func (t *table[T]) place(tenant, name string) place { return place{tenant, t.prefix + name} }

// lookup asks Nomad for the rows of one name.
func (t *table[T]) lookup(ctx context.Context, name string) ([]row[T], error) {
	listed, index, err := t.list(blocking(ctx, 0), name)
	if err != nil {
		return nil, err
	}
	t.dropUnlisted(t.cached(name), listed, index)
	return t.cached(name), nil
}

func (t *table[T]) poll(ctx context.Context, after uint64) (uint64, error) {
	listed, index, err := t.list(blocking(ctx, after), "")
	if err != nil {
		return 0, err
	}
	var known []row[T]
	t.mu.RLock()
	for _, rows := range t.rows {
		known = append(known, rows...)
	}
	t.mu.RUnlock()
	t.dropUnlisted(known, listed, index)

	t.mu.Lock()
	defer t.mu.Unlock()
	t.polled = time.Now()
	maps.DeleteFunc(t.dropped, func(_ place, r removal) bool { return time.Since(r.at) > trustFor })
	return index, nil
}

// list finds the Variables whose names start with prefix, and reads those that are new or changed.
func (t *table[T]) list(q *nomad.QueryOptions, prefix string) (map[place]bool, uint64, error) {
	variables, meta, err := t.nomad.Variables().PrefixList(t.prefix+prefix, q)
	if err != nil {
		return nil, 0, nomadFailure(err, "list "+t.prefix)
	}
	listed := make(map[place]bool, len(variables))
	reads, ctx := errgroup.WithContext(q.Context())
	reads.SetLimit(parallelReads)
	for _, v := range variables {
		listed[place{v.Namespace, v.Path}] = true
		name := strings.TrimPrefix(v.Path, t.prefix)
		if r, _ := t.held(v.Namespace, name); r.index < v.ModifyIndex {
			reads.Go(func() error {
				_, err := t.read(ctx, v.Namespace, name)
				return err
			})
		}
	}
	return listed, meta.LastIndex, reads.Wait()
}

// dropUnlisted forgets rows that a list at index lacked. It keeps those that were written since.
func (t *table[T]) dropUnlisted(known []row[T], listed map[place]bool, index uint64) {
	for _, r := range known {
		if r.index <= index && !listed[t.place(r.tenant, r.name)] {
			t.drop(r)
		}
	}
}

// read fetches one row from Nomad. Its index is 0 if there is none.
func (t *table[T]) read(ctx context.Context, tenant, name string) (row[T], error) {
	r := row[T]{tenant: tenant, name: name, value: new(T)}
	before, known := t.held(tenant, name)
	asked := time.Now()
	var err error
	r.index, err = load(ctx, t.nomad, t.place(tenant, name), r.value)
	if _, unreadable := errors.AsType[*formatError](err); unreadable {
		t.log.Error("passing over a variable", "error", err)
		r.value, r.err, err = nil, err, nil
	}
	switch {
	case err != nil:
	case r.index != 0:
		r.stored = r.value
		t.keep(r, asked)
	case known:
		t.drop(before)
	}
	return r, err
}

// recall is read, but takes a cached row's word for it.
func (t *table[T]) recall(ctx context.Context, tenant, name string) (row[T], error) {
	if r, found := t.held(tenant, name); found && r.err == nil {
		return r, nil
	}
	return t.read(ctx, tenant, name)
}

// save writes the row if its Variable is still at the row's index, and returns it with the new one.
func (t *table[T]) save(ctx context.Context, r row[T]) (row[T], error) {
	asked := time.Now()
	index, err := save(ctx, t.nomad, t.place(r.tenant, r.name), r.index, r.value)
	if err != nil {
		return r, err
	}
	r.index, r.stored = index, r.value
	t.keep(r, asked)
	return r, nil
}

// erase deletes the row if its Variable is still at the row's index.
func (t *table[T]) erase(ctx context.Context, r row[T]) error {
	if err := erase(ctx, t.nomad, t.place(r.tenant, r.name), r.index); err != nil {
		return err
	}
	t.drop(r)
	return nil
}
