package catalog

import (
	"slices"
	"time"
)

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

// held returns one tenant's cached row. If there is none, its index is 0 and it has no value.
func (t *table[T]) held(tenant, name string) (_ row[T], found bool) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	for _, r := range t.rows[name] {
		if r.tenant == tenant {
			return r, true
		}
	}
	return row[T]{tenant: tenant, name: name}, false
}

func (t *table[T]) size() int {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return len(t.rows)
}

// keep caches what Nomad said of a row when it was asked, unless something newer is known.
func (t *table[T]) keep(r row[T], asked time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if gone := t.dropped[t.place(r.tenant, r.name)]; r.index <= gone.index && asked.Before(gone.at) {
		return
	}
	if old, removed := t.removeUpTo(r); removed {
		t.rows[r.name] = append(t.rows[r.name], r)
		t.count(r, +1)
		t.indexed(old, r)
	}
}

func (t *table[T]) drop(r row[T]) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if old, removed := t.removeUpTo(r); removed {
		at := t.place(r.tenant, r.name)
		t.dropped[at] = removal{max(r.index, t.dropped[at].index), time.Now()}
		t.indexed(old, row[T]{})
	}
}

// removeUpTo removes the cached form of r unless that is newer. It returns that, and whether none is left.
func (t *table[T]) removeUpTo(r row[T]) (old row[T], _ bool) {
	rows := t.rows[r.name]
	i := slices.IndexFunc(rows, func(old row[T]) bool { return old.tenant == r.tenant })
	if i < 0 {
		return old, true
	}
	if old = rows[i]; old.index > r.index {
		return old, false
	}
	t.count(old, -1)
	if t.rows[r.name] = slices.Delete(rows, i, i+1); len(rows) == 1 {
		delete(t.rows, r.name)
	}
	return old, true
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
