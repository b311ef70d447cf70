package catalog

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"
)

// Position is a sandbox's place in the order of a list.
type Position struct {
	Started int64 // in nanoseconds since 1970
	ID      string
}

// Position returns the record's place in a list.
func (r *Record) Position() Position { return Position{r.StartedAt.UnixNano(), r.ID} }

// Compare orders the older first.
func (p Position) Compare(other Position) int {
	return cmp.Or(cmp.Compare(p.Started, other.Started), cmp.Compare(p.ID, other.ID))
}

// Selection says which paused sandboxes a page of a list could show. The zero value selects all.
type Selection struct {
	// Match decides, if it is set. The next five say where to look, so it must imply those that are set.
	Match    func(Record) bool
	Metadata map[string]string
	Pool     string
	KeyID    string
	// Template is a name, with or without a tag, or a build's id.
	Template     string
	StartedAfter time.Time

	NoPaused    bool
	OldestFirst bool
	// After is the position at which the page before ended.
	After *Position
	Limit int
}

// A term is something that a paused sandbox can be looked up by.
type term struct{ tenant, field, key, value string }

func termsOf(tenant string, s Selection) []term {
	terms := []term{{tenant: tenant}}
	name, _, _ := strings.Cut(s.Template, ":")
	for _, t := range []term{{tenant, "pool", "", s.Pool}, {tenant, "key", "", s.KeyID}, {tenant, "template", "", name}} {
		if t.value != "" {
			terms = append(terms, t)
		}
	}
	for key, value := range s.Metadata {
		terms = append(terms, term{tenant, "metadata", key, value})
	}
	return terms
}

func (r *Record) terms() []term {
	terms := termsOf(r.Tenant, Selection{Metadata: r.Metadata, Pool: r.Pool, KeyID: r.KeyID, Template: r.Template})
	if build := (term{r.Tenant, "template", "", r.Build}); r.Build != "" && !slices.Contains(terms, build) {
		terms = append(terms, build)
	}
	return terms
}

// recordIndex finds records without a walk over the paused ones, of which there may be any number.
type recordIndex struct {
	lock   sync.RWMutex
	paused map[term][]*Record                // oldest first
	others map[string]map[string]row[Record] // by tenant and id
	// waiting has, by tenant and id, the records of any state that have events to publish.
	waiting map[string]map[string]row[Record]
}

func newRecordIndex() *recordIndex {
	return &recordIndex{paused: map[term][]*Record{}, others: map[string]map[string]row[Record]{}, waiting: map[string]map[string]row[Record]{}}
}

// update replaces one form of a record with another. Either may be the zero row.
func (x *recordIndex) update(old, now row[Record]) {
	x.lock.Lock()
	defer x.lock.Unlock()
	if old.value != nil && living(old) {
		x.remove(old)
	}
	if now.value != nil && living(now) {
		x.add(now)
	}
	if delete(x.waiting[old.tenant], old.name); hasOutbox(now) {
		file(x.waiting, now)
	}
}

func hasOutbox(r row[Record]) bool {
	return r.value != nil && len(r.value.Account.Outbox) > 0 && r.value.Tenant == r.tenant && r.value.ID == r.name
}

func file(byTenant map[string]map[string]row[Record], r row[Record]) {
	if byTenant[r.tenant] == nil {
		byTenant[r.tenant] = map[string]row[Record]{}
	}
	byTenant[r.tenant][r.name] = r
}

func (x *recordIndex) add(r row[Record]) {
	if r.value.State != Paused {
		file(x.others, r)
		return
	}
	for _, t := range r.value.terms() {
		i, _ := seek(x.paused[t], r.value.Position())
		x.paused[t] = slices.Insert(x.paused[t], i, r.value)
	}
}

func (x *recordIndex) remove(r row[Record]) {
	if r.value.State != Paused {
		delete(x.others[r.tenant], r.name)
		return
	}
	for _, t := range r.value.terms() {
		i, _ := seek(x.paused[t], r.value.Position())
		if x.paused[t] = slices.Delete(x.paused[t], i, i+1); len(x.paused[t]) == 0 {
			delete(x.paused, t)
		}
	}
}

func seek(records []*Record, p Position) (int, bool) {
	return slices.BinarySearchFunc(records, p, func(r *Record, p Position) int { return r.Position().Compare(p) })
}

// awake returns a tenant's living records that do not say that they are paused.
func (x *recordIndex) awake(tenant string) []row[Record] {
	x.lock.RLock()
	defer x.lock.RUnlock()
	return slices.Collect(maps.Values(x.others[tenant]))
}

// unpublished returns a tenant's records that have events in their outboxes.
func (x *recordIndex) unpublished(tenant string) []row[Record] {
	x.lock.RLock()
	defer x.lock.RUnlock()
	return slices.Collect(maps.Values(x.waiting[tenant]))
}

// tenantsAtWork returns the tenants that have, or have had, a record that is awake or unpublished.
func (x *recordIndex) tenantsAtWork() map[string]bool {
	x.lock.RLock()
	defer x.lock.RUnlock()
	tenants := map[string]bool{}
	for _, byTenant := range []map[string]map[string]row[Record]{x.others, x.waiting} {
		for tenant := range byTenant {
			tenants[tenant] = true
		}
	}
	return tenants
}

// selected returns, as of one instant, all of a tenant's awake records and the paused ones that s selects.
func (x *recordIndex) selected(tenant string, s Selection) (records []*Record) {
	x.lock.RLock()
	defer x.lock.RUnlock()
	if !s.NoPaused {
		records = x.page(tenant, s)
	}
	for _, r := range x.others[tenant] {
		records = append(records, r.value)
	}
	return records
}

// page walks the records of the rarest of the selection's terms.
func (x *recordIndex) page(tenant string, s Selection) (page []*Record) {
	candidates := x.paused[slices.MinFunc(termsOf(tenant, s), func(a, b term) int { return cmp.Compare(len(x.paused[a]), len(x.paused[b])) })]
	if !s.StartedAfter.IsZero() {
		i, _ := slices.BinarySearchFunc(candidates, s.StartedAfter, func(r *Record, t time.Time) int { return r.StartedAt.Compare(t) })
		candidates = candidates[i:]
	}
	if s.After != nil {
		switch i, found := seek(candidates, *s.After); {
		case !s.OldestFirst:
			candidates = candidates[:i]
		case found:
			candidates = candidates[i+1:]
		default:
			candidates = candidates[i:]
		}
	}
	walk := slices.Backward(candidates)
	if s.OldestFirst {
		walk = slices.All(candidates)
	}
	for _, r := range walk {
		if r.Building != "" || (s.Match != nil && !s.Match(*r)) {
			continue
		}
		if page = append(page, r); len(page) == s.Limit {
			break
		}
	}
	return page
}
