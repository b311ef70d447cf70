package records

import (
	"cmp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/yurt-sandbox/yurt/internal/control/paging"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/sorted"
)

func PositionOf(r *lifecycle.Record) paging.Position {
	return paging.Position{Started: r.StartedAt.UnixNano(), ID: r.ID}
}

// Selection says which paused sandboxes a page of a list could show. The zero value selects all.
type Selection struct {
	// Match decides, if it is set. The next five say where to look, so it must imply those that are set.
	Match    func(lifecycle.Record) bool
	Metadata map[string]string
	Pool     string
	KeyID    string
	// Template is a name, with or without a tag, or a build's id.
	Template     string
	StartedAfter time.Time

	NoPaused    bool
	OldestFirst bool
	// After is the position at which the page before ended.
	After *paging.Position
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

func termsOfRecord(r *lifecycle.Record) []term {
	terms := termsOf(r.Tenant, Selection{Metadata: r.Metadata, Pool: r.Pool, KeyID: r.KeyID, Template: r.Template})
	if build := (term{r.Tenant, "template", "", r.Build}); r.Build != "" && !slices.Contains(terms, build) {
		terms = append(terms, build)
	}
	return terms
}

// index finds records without a walk over the paused ones, of which there may be any number.
type index struct {
	lock   sync.RWMutex
	paused map[term][]*lifecycle.Record // oldest first
	others rowsByTenant
	// outboxes has the records of any state that have events in their outboxes.
	outboxes rowsByTenant
}

// update replaces one form of a record with another. Either may be the zero row.
func (x *index) update(old, now Row) {
	x.lock.Lock()
	defer x.lock.Unlock()
	if old.Value != nil && Living(old) {
		x.remove(old)
	}
	if now.Value != nil && Living(now) {
		x.add(now)
	}
	if delete(x.outboxes[old.Tenant], old.Name); HasOutbox(now) {
		x.outboxes.put(now)
	}
}

// HasOutbox reports whether a record has events in its outbox, and is stored under its own tenant and id.
func HasOutbox(r Row) bool {
	return r.Value != nil && len(r.Value.Account.Outbox) > 0 && Belongs(r)
}

type rowsByTenant map[string]map[string]Row

func (byTenant rowsByTenant) put(r Row) {
	if byTenant[r.Tenant] == nil {
		byTenant[r.Tenant] = map[string]Row{}
	}
	byTenant[r.Tenant][r.Name] = r
}

func (x *index) add(r Row) {
	if r.Value.State() != lifecycle.Paused {
		x.others.put(r)
		return
	}
	for _, t := range termsOfRecord(r.Value) {
		i, _ := seek(x.paused[t], PositionOf(r.Value))
		x.paused[t] = slices.Insert(x.paused[t], i, r.Value)
	}
}

func (x *index) remove(r Row) {
	if r.Value.State() != lifecycle.Paused {
		delete(x.others[r.Tenant], r.Name)
		return
	}
	for _, t := range termsOfRecord(r.Value) {
		i, _ := seek(x.paused[t], PositionOf(r.Value))
		if x.paused[t] = slices.Delete(x.paused[t], i, i+1); len(x.paused[t]) == 0 {
			delete(x.paused, t)
		}
	}
}

func seek(records []*lifecycle.Record, p paging.Position) (int, bool) {
	return slices.BinarySearchFunc(records, p, func(r *lifecycle.Record, p paging.Position) int { return PositionOf(r).Compare(p) })
}

// Awake returns a tenant's living records that do not say that they are paused.
func (x *index) Awake(tenant string) []Row {
	x.lock.RLock()
	defer x.lock.RUnlock()
	return sorted.Values(x.others[tenant])
}

// WithOutbox returns a tenant's records that have events in their outboxes. Its ledger says which of those are published.
func (x *index) WithOutbox(tenant string) []Row {
	x.lock.RLock()
	defer x.lock.RUnlock()
	return sorted.Values(x.outboxes[tenant])
}

// TenantsAtWork returns the tenants that have, or have had, a record that is awake or has an outbox.
func (x *index) TenantsAtWork() map[string]bool {
	x.lock.RLock()
	defer x.lock.RUnlock()
	tenants := map[string]bool{}
	for _, byTenant := range []rowsByTenant{x.others, x.outboxes} {
		for tenant := range byTenant {
			tenants[tenant] = true
		}
	}
	return tenants
}

// Selected returns, as of one instant, all of a tenant's awake records and the paused ones that s selects.
func (x *index) Selected(tenant string, s Selection) (records []*lifecycle.Record) {
	x.lock.RLock()
	defer x.lock.RUnlock()
	if !s.NoPaused {
		records = x.page(tenant, s)
	}
	for _, r := range sorted.Map(x.others[tenant]) {
		records = append(records, r.Value)
	}
	return records
}

// page walks the records of the rarest of the selection's terms.
func (x *index) page(tenant string, s Selection) (page []*lifecycle.Record) {
	candidates := x.paused[slices.MinFunc(termsOf(tenant, s), func(a, b term) int { return cmp.Compare(len(x.paused[a]), len(x.paused[b])) })]
	if !s.StartedAfter.IsZero() {
		i, _ := slices.BinarySearchFunc(candidates, s.StartedAfter, func(r *lifecycle.Record, t time.Time) int { return r.StartedAt.Compare(t) })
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
