package nomadvar

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"golang.org/x/sync/errgroup"

	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
)

const (
	// trustFor is how long a table may go without word from Nomad and still be believed.
	trustFor = 2 * nomadcall.BlockFor
	// ParallelReads bounds the Variables that one refresh reads from Nomad at once.
	ParallelReads = 8
)

// Row is one Variable of a table. Its value is shared, and never changed in place.
type Row[T any] struct {
	Tenant, Name string
	Index        uint64
	Value        *T
	Stored       *T    // the value at Index, which a writer leaves as it is; nil if there is none
	Err          error // set in place of Value if this release cannot read it
}

// Table mirrors the Variables under one prefix, in every tenant's namespace.
// It reads each Variable once for each change.
type Table[T any] struct {
	Nomad  *nomad.Client
	Log    *slog.Logger
	prefix string
	tag    func(*T) string // a second way to ask whether a row exists; may be nil
	// Indexed is told of each change to the cached rows, in order. A row that is not there is zero.
	Indexed func(old, now Row[T])

	mu     sync.RWMutex
	rows   map[string][]Row[T] // by name; only by mischief do two tenants share one
	tags   map[string]int
	polled time.Time
	// dropped settles a race: a Read fetches a row, Drop removes the row, and then the Read calls Keep with
	// what it fetched. Keep finds the removal here, and does not bring the row back.
	dropped map[Path]removal
}

type removal struct {
	index uint64
	at    time.Time
}

// NewTable returns an empty table, which Poll fills. tag gives the key by which Tagged finds a row, and may be nil.
func NewTable[T any](client *nomad.Client, log *slog.Logger, prefix string, tag func(*T) string) *Table[T] {
	return &Table[T]{
		Nomad: client, Log: log, prefix: prefix, tag: tag, Indexed: func(_, _ Row[T]) {},
		rows: map[string][]Row[T]{}, tags: map[string]int{}, dropped: map[Path]removal{},
	}
}

func (t *Table[T]) Path(tenant, name string) Path { return Path{tenant, t.prefix + name} }

// Lookup asks Nomad for the rows of one name.
func (t *Table[T]) Lookup(ctx context.Context, name string) ([]Row[T], error) {
	listed, index, err := t.List(nomadcall.Blocking(ctx, 0), name)
	if err != nil {
		return nil, err
	}
	t.DropUnlisted(t.Cached(name), listed, index)
	return t.Cached(name), nil
}

// Poll is a nomadcall.Poller that brings the whole cache up to date, and renews Trusted.
func (t *Table[T]) Poll(ctx context.Context, after uint64) (uint64, error) {
	listed, index, err := t.List(nomadcall.Blocking(ctx, after), "")
	if err != nil {
		return 0, err
	}
	t.DropUnlisted(t.where(func(Row[T]) bool { return true }), listed, index)

	t.mu.Lock()
	defer t.mu.Unlock()
	t.polled = time.Now()
	maps.DeleteFunc(t.dropped, func(_ Path, r removal) bool { return time.Since(r.at) > trustFor })
	return index, nil
}

// List finds the Variables whose names start with prefix, and reads those that are new or changed.
func (t *Table[T]) List(q *nomad.QueryOptions, prefix string) (map[Path]bool, uint64, error) {
	variables, meta, err := t.Nomad.Variables().PrefixList(t.prefix+prefix, q)
	if err != nil {
		return nil, 0, nomadcall.Failure(err, "list "+t.prefix)
	}
	listed := make(map[Path]bool, len(variables))
	reads, ctx := errgroup.WithContext(q.Context())
	reads.SetLimit(ParallelReads)
	for _, v := range variables {
		listed[Path{v.Namespace, v.Path}] = true
		name := strings.TrimPrefix(v.Path, t.prefix)
		if r, _ := t.Get(v.Namespace, name); r.Index < v.ModifyIndex {
			reads.Go(func() error {
				_, err := t.Read(ctx, v.Namespace, name)
				return err
			})
		}
	}
	return listed, meta.LastIndex, reads.Wait()
}

// DropUnlisted forgets rows that a list at index lacked. It keeps those that were written since.
func (t *Table[T]) DropUnlisted(known []Row[T], listed map[Path]bool, index uint64) {
	for _, r := range known {
		if r.Index <= index && !listed[t.Path(r.Tenant, r.Name)] {
			t.Drop(r)
		}
	}
}

// Read fetches one row from Nomad. Its index is 0 if there is none.
func (t *Table[T]) Read(ctx context.Context, tenant, name string) (Row[T], error) {
	r := Row[T]{Tenant: tenant, Name: name, Value: new(T)}
	before, known := t.Get(tenant, name)
	asked := time.Now()
	var err error
	r.Index, err = Load(ctx, t.Nomad, t.Path(tenant, name), r.Value)
	if Unreadable(err) {
		t.Log.Error("passing over a variable", "error", err)
		r.Value, r.Err, err = nil, err, nil
	}
	switch {
	case err != nil:
	case r.Index != 0:
		r.Stored = r.Value
		t.Keep(r, asked)
	case known:
		t.Drop(before)
	}
	return r, err
}

// Recall is Read, but answers from the cache if the row is there.
func (t *Table[T]) Recall(ctx context.Context, tenant, name string) (Row[T], error) {
	if r, found := t.Get(tenant, name); found && r.Err == nil {
		return r, nil
	}
	return t.Read(ctx, tenant, name)
}

// Save writes the row if its Variable is still at the row's index, and returns it with the new one.
func (t *Table[T]) Save(ctx context.Context, r Row[T]) (Row[T], error) {
	asked := time.Now()
	index, err := Save(ctx, t.Nomad, t.Path(r.Tenant, r.Name), r.Index, r.Value)
	if err != nil {
		return r, err
	}
	r.Index, r.Stored = index, r.Value
	t.Keep(r, asked)
	return r, nil
}

// Erase deletes the row if its Variable is still at the row's index.
func (t *Table[T]) Erase(ctx context.Context, r Row[T]) error {
	if err := Erase(ctx, t.Nomad, t.Path(r.Tenant, r.Name), r.Index); err != nil {
		return err
	}
	t.Drop(r)
	return nil
}

// Cached returns the rows of that name in memory, one for each tenant that has it, even those that cannot be read.
func (t *Table[T]) Cached(name string) []Row[T] {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return slices.Clone(t.rows[name])
}

// Tagged reports whether the tag function of NewTable gives tag for some cached row.
func (t *Table[T]) Tagged(tag string) bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.tags[tag] > 0
}

// All returns the cached rows that can be read.
func (t *Table[T]) All() []Row[T] { return t.where(func(r Row[T]) bool { return r.Err == nil }) }

// Unreadable returns the cached rows that All leaves out: those that are damaged, or of a later release.
func (t *Table[T]) Unreadable() []Row[T] { return t.where(func(r Row[T]) bool { return r.Err != nil }) }

// where returns the wanted rows, by name and then by tenant.
func (t *Table[T]) where(wanted func(Row[T]) bool) (all []Row[T]) {
	t.mu.RLock()
	for _, rows := range t.rows {
		for _, r := range rows {
			if wanted(r) {
				all = append(all, r)
			}
		}
	}
	t.mu.RUnlock()
	slices.SortFunc(all, func(a, b Row[T]) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Tenant, b.Tenant)) })
	return all
}

// Trusted reports whether Poll has succeeded lately enough for the cache to answer in Nomad's place.
func (t *Table[T]) Trusted() bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return time.Since(t.polled) < trustFor
}

// Get returns one tenant's cached row. If there is none, its index is 0 and it has no value.
func (t *Table[T]) Get(tenant, name string) (_ Row[T], found bool) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	for _, r := range t.rows[name] {
		if r.Tenant == tenant {
			return r, true
		}
	}
	return Row[T]{Tenant: tenant, Name: name}, false
}

// Size counts the names in the cache. A name that several tenants have counts once.
func (t *Table[T]) Size() int {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return len(t.rows)
}

// Keep caches a row from a call to Nomad that began at asked, unless a newer form or a later removal is known.
func (t *Table[T]) Keep(r Row[T], asked time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if gone := t.dropped[t.Path(r.Tenant, r.Name)]; r.Index <= gone.index && !asked.After(gone.at) {
		return
	}
	if old, removed := t.removeUpTo(r); removed {
		t.rows[r.Name] = append(t.rows[r.Name], r)
		t.count(r, +1)
		t.Indexed(old, r)
	}
}

// Drop removes a row from the cache, unless a newer form is there. A read that began earlier cannot bring it back.
func (t *Table[T]) Drop(r Row[T]) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if old, removed := t.removeUpTo(r); removed {
		at := t.Path(r.Tenant, r.Name)
		t.dropped[at] = removal{max(r.Index, t.dropped[at].index), time.Now()}
		t.Indexed(old, Row[T]{})
	}
}

// removeUpTo removes the cached form of r unless that is newer. It returns the cached form, and false if it stays.
func (t *Table[T]) removeUpTo(r Row[T]) (old Row[T], _ bool) {
	rows := t.rows[r.Name]
	i := slices.IndexFunc(rows, func(old Row[T]) bool { return old.Tenant == r.Tenant })
	if i < 0 {
		return old, true
	}
	if old = rows[i]; old.Index > r.Index {
		return old, false
	}
	t.count(old, -1)
	if t.rows[r.Name] = slices.Delete(rows, i, i+1); len(rows) == 1 {
		delete(t.rows, r.Name)
	}
	return old, true
}

func (t *Table[T]) count(r Row[T], delta int) {
	if t.tag == nil || r.Err != nil {
		return
	}
	tag := t.tag(r.Value)
	if t.tags[tag] += delta; t.tags[tag] == 0 {
		delete(t.tags, tag)
	}
}
