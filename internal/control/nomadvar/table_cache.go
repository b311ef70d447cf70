package nomadvar

import (
	"cmp"
	"slices"
	"time"
)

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
