package catalog

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"golang.org/x/sync/errgroup"
)

// trustFor is how long a table may go without word from Nomad and still be believed.
const trustFor = 2 * blockFor

// row is one Variable of a table. Its value is shared, and never changed in place.
type row[T any] struct {
	tenant, name string
	index        uint64
	value        *T
	err          error // set in place of value if this release cannot read it
}

// table mirrors the Variables under one prefix, in every tenant's namespace.
// It reads each Variable once for each change.
type table[T any] struct {
	nomad  *nomad.Client
	log    *slog.Logger
	prefix string
	tag    func(*T) string // a second way to ask whether a row exists; may be nil

	mu     sync.RWMutex
	rows   map[string][]row[T] // by name; only by mischief do two tenants share one
	tags   map[string]int
	polled time.Time
}

func newTable[T any](client *nomad.Client, log *slog.Logger, prefix string, tag func(*T) string) *table[T] {
	return &table[T]{nomad: client, log: log, prefix: prefix, tag: tag, rows: map[string][]row[T]{}, tags: map[string]int{}}
}

func (t *table[T]) place(tenant, name string) place { return place{tenant, t.prefix + name} }

func (t *table[T]) cached(name string) []row[T] {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return slices.Clone(t.rows[name])
}

func (t *table[T]) tagged(tag string) bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.tags[tag] > 0
}

// all returns the cached rows that can be read.
func (t *table[T]) all() []row[T] {
	t.mu.RLock()
	defer t.mu.RUnlock()
	all := make([]row[T], 0, len(t.rows))
	for _, rows := range t.rows {
		for _, r := range rows {
			if r.err == nil {
				all = append(all, r)
			}
		}
	}
	return all
}

func (t *table[T]) trusted() bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return time.Since(t.polled) < trustFor
}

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
	reads.SetLimit(8)
	for _, v := range variables {
		listed[place{v.Namespace, v.Path}] = true
		name := strings.TrimPrefix(v.Path, t.prefix)
		current := func(r row[T]) bool { return r.tenant == v.Namespace && r.index >= v.ModifyIndex }
		if !slices.ContainsFunc(t.cached(name), current) {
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
	var err error
	r.index, err = load(ctx, t.nomad, t.place(tenant, name), r.value)
	if _, unreadable := errors.AsType[*formatError](err); unreadable {
		t.log.Error("passing over a variable", "error", err)
		r.value, r.err, err = nil, err, nil
	}
	if err == nil && r.index != 0 {
		t.keep(r)
	}
	return r, err
}

// save writes the row if its Variable is still at the row's index, and returns it with the new one.
func (t *table[T]) save(ctx context.Context, r row[T]) (row[T], error) {
	index, err := save(ctx, t.nomad, t.place(r.tenant, r.name), r.index, r.value)
	if err != nil {
		return r, err
	}
	r.index = index
	t.keep(r)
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

func (t *table[T]) keep(r row[T]) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.removeUpTo(r) {
		t.rows[r.name] = append(t.rows[r.name], r)
		t.count(r, +1)
	}
}

func (t *table[T]) drop(r row[T]) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.removeUpTo(r)
}

// removeUpTo removes the cached form of r unless that is newer, and reports whether none is left.
func (t *table[T]) removeUpTo(r row[T]) bool {
	rows := t.rows[r.name]
	i := slices.IndexFunc(rows, func(old row[T]) bool { return old.tenant == r.tenant })
	if i < 0 {
		return true
	}
	if rows[i].index > r.index {
		return false
	}
	t.count(rows[i], -1)
	if t.rows[r.name] = slices.Delete(rows, i, i+1); len(rows) == 1 {
		delete(t.rows, r.name)
	}
	return true
}

func (t *table[T]) count(r row[T], delta int) {
	if t.tag == nil || r.err != nil {
		return
	}
	tag := t.tag(r.value)
	if t.tags[tag] += delta; t.tags[tag] == 0 {
		delete(t.tags, tag)
	}
}
