package catalog

import (
	"cmp"
	"context"
	"sync"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/node"
)

// Find returns the record of a sandbox of any tenant. For a sandbox that this replica has served
// before it makes no call, so the sandbox may have paused, moved or ended since.
func (c *Catalog) Find(ctx context.Context, id string) (Record, error) {
	if !ValidID(id) {
		return Record{}, NotFound(id)
	}
	if r, ok := c.rosters.cached().plain(id); ok {
		return r, nil
	}
	rows := c.records.cached(id)
	if len(rows) == 0 {
		var err error
		if rows, err = c.records.lookup(ctx, id); err != nil {
			return Record{}, err
		}
	}
	if len(rows) > 0 {
		return c.genuine(ctx, rows)
	}
	roster, err := c.rosters.get(ctx)
	if err != nil {
		return Record{}, err
	}
	if r, ok := roster.plain(id); ok {
		return r, nil
	}
	return Record{}, NotFound(id)
}

// plain returns a record for the sandbox of a plain job.
func (r roster) plain(id string) (Record, bool) {
	h, ok := r.sandboxes[id]
	return NewRecord(h.Sandbox, h.nodeID), ok && h.Pool == "" && h.State == node.Running
}

// genuine returns the record that the sandbox's node, or a node's mark in the store, agrees with. Whoever administers one
// namespace can write Variables there, and must not gain another's sandbox by naming it.
func (c *Catalog) genuine(ctx context.Context, rows []row[Record]) (Record, error) {
	failure := NotFound(rows[0].name)
	for _, r := range rows {
		if r.err != nil {
			failure = r.err
			continue
		}
		if !living(r) {
			continue
		}
		if c.vouched.has(*r.value) {
			return *r.value, nil
		}
		if err := c.vouch(ctx, *r.value); err == nil {
			c.vouched.add(*r.value)
			return *r.value, nil
		} else if fault.CodeOf(err) != fault.SandboxNotFound {
			failure = err
		}
	}
	return Record{}, failure
}

// vouch gives SandboxNotFound unless a node says, or has said, that the sandbox is the record's tenant's.
func (c *Catalog) vouch(ctx context.Context, r Record) error {
	s, err := c.describe(ctx, r.NodeID, r.ID)
	if err == nil && s.Tenant == r.Tenant {
		return nil
	}
	_, marked, unknown := c.lastPause(ctx, r)
	if marked {
		return nil
	}
	if err == nil || fault.CodeOf(err) == fault.SandboxNotFound {
		return cmp.Or(unknown, NotFound(r.ID))
	}
	return err
}

// living reports whether a record has not ended, and is stored where it says that it belongs.
func living(r row[Record]) bool { return r.value.State != Ended && belongs(r) }

func belongs(r row[Record]) bool { return r.value.Tenant == r.tenant && r.value.ID == r.name }

// owners remembers which tenant a node has named for a sandbox. It forgets when it grows large,
// which costs one call to a node for each sandbox that is still in use.
type owners struct {
	mu      sync.RWMutex
	tenants map[string]string
}

const maxOwners = 100_000

func (o *owners) has(r Record) bool {
	o.mu.RLock()
	defer o.mu.RUnlock()
	return o.tenants[r.ID] == r.Tenant
}

func (o *owners) add(r Record) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.tenants == nil || len(o.tenants) >= maxOwners {
		o.tenants = map[string]string{}
	}
	o.tenants[r.ID] = r.Tenant
}

// Known returns the records in memory, of all tenants. With fresh, it first catches up with
// Nomad and the nodes. Pass one to Find before serving it.
func (c *Catalog) Known(ctx context.Context, fresh bool) ([]Record, error) {
	if fresh { // a wrong signature asks for this
		mayAsk, err := c.idRation.take(ctx, relistCost)
		if mayAsk {
			_, err = c.catchUp(ctx)
		}
		if err != nil {
			return nil, err
		}
	}
	roster := c.rosters.cached()
	var records []Record
	for _, r := range c.records.all() {
		if living(r) {
			records = append(records, *r.value)
		}
	}
	for id := range roster.sandboxes {
		if r, ok := roster.plain(id); ok {
			records = append(records, r)
		}
	}
	return records, nil
}

func (c *Catalog) catchUp(ctx context.Context) (roster, error) {
	if _, err := c.recordSyncs.get(ctx); err != nil {
		return roster{}, err
	}
	return c.rosters.get(ctx)
}

// Entry is a sandbox in a list.
type Entry struct {
	Record
	// Live is what its node says. It is nil if the sandbox is paused, or if its node or the store did not answer.
	Live *node.Sandbox
}

// List returns a tenant's sandboxes, in no order. It leaves out those that their nodes have ended.
func (c *Catalog) List(ctx context.Context, tenant string) ([]Entry, error) {
	return c.Select(ctx, tenant, Selection{})
}

// catchUpWith is catchUp for one tenant, at a cost that does not grow with its paused sandboxes.
func (c *Catalog) catchUpWith(ctx context.Context, tenant string) (roster, error) {
	if err := c.syncTenant(ctx, tenant); err != nil {
		return roster{}, err
	}
	r, err := c.rosters.get(ctx)
	if err != nil {
		return roster{}, err
	}
	// A create answers before it announces its record.
	unknown := map[string]bool{}
	for id, h := range r.sandboxes {
		if h.Tenant == tenant && h.Pool != "" && !h.Still && stageOf(h.State) == stageClaimed && !c.records.tagged(h.AllocID) {
			unknown[id] = true
		}
	}
	return r, c.records.refresh(ctx, tenant, unknown)
}

// Select is List without the paused sandboxes that s rules out. The caller filters and orders the rest.
func (c *Catalog) Select(ctx context.Context, tenant string, s Selection) ([]Entry, error) {
	roster, err := c.catchUpWith(ctx, tenant)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, marksWithin)
	defer cancel()
	var entries []Entry
	for _, r := range c.records.selected(tenant, s) {
		if r.Building != "" {
			continue
		}
		if entry, alive := c.entry(ctx, *r, roster); alive {
			entries = append(entries, entry)
		}
	}
	for id, h := range roster.sandboxes {
		if r, ok := roster.plain(id); ok && r.Tenant == tenant {
			entries = append(entries, Entry{r, &h.Sandbox})
		}
	}
	return entries, nil
}

func (c *Catalog) entry(ctx context.Context, r Record, roster roster) (_ Entry, alive bool) {
	if r.State == Paused {
		return Entry{Record: r}, true
	}
	if h, ok := roster.sandboxes[r.ID]; ok && h.Tenant == r.Tenant && h.Pool != "" && stageOf(h.State) == stageClaimed && !c.hasPaused(ctx, r, h.Sandbox) {
		return Entry{r, &h.Sandbox}, true
	}
	pause, paused, err := c.pauseOf(ctx, r)
	if paused {
		r.standAt(pause)
	}
	return Entry{Record: r}, paused || err != nil || r.doubted() || !roster.answered[r.NodeID]
}
