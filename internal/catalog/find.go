package catalog

import (
	"context"
	"sync"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/node"
)

// Find returns the record of a sandbox of any tenant. For a sandbox that this replica has served
// before it makes no call, so the sandbox may have ended since.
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

// genuine returns the record that the sandbox's node agrees with. Whoever administers one
// namespace can write Variables there, and must not gain another's sandbox by naming it.
func (c *Catalog) genuine(ctx context.Context, rows []row[Record]) (Record, error) {
	failure := NotFound(rows[0].name)
	for _, r := range rows {
		if r.err != nil {
			failure = r.err
			continue
		}
		if !wellPlaced(r) {
			continue
		}
		if c.vouched.has(*r.value) {
			return *r.value, nil
		}
		var s node.Sandbox
		n, err := c.Node(ctx, r.value.NodeID)
		if err == nil {
			s, err = n.Get(ctx, r.name)
		}
		if err == nil && s.Tenant == r.tenant {
			c.vouched.add(*r.value)
			return *r.value, nil
		} else if err != nil && fault.CodeOf(err) != fault.SandboxNotFound {
			failure = err
		}
	}
	return Record{}, failure
}

// wellPlaced reports whether a record is stored where it says that it belongs.
func wellPlaced(r row[Record]) bool { return r.value.Tenant == r.tenant && r.value.ID == r.name }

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
	roster := c.rosters.cached()
	if fresh {
		var err error
		if roster, err = c.catchUp(ctx); err != nil {
			return nil, err
		}
	}
	var records []Record
	for _, r := range c.records.all() {
		if wellPlaced(r) {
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
	// Live is what its node says, and nil if the node did not answer.
	Live *node.Sandbox
}

// List returns a tenant's sandboxes, in no order. It leaves out those that their nodes have ended.
func (c *Catalog) List(ctx context.Context, tenant string) ([]Entry, error) {
	roster, err := c.catchUp(ctx)
	if err != nil {
		return nil, err
	}
	var entries []Entry
	for _, r := range c.records.all() {
		if r.tenant != tenant || !wellPlaced(r) {
			continue
		}
		if h, ok := roster.sandboxes[r.name]; ok && h.Tenant == tenant && h.Pool != "" && h.State == node.Running {
			entries = append(entries, Entry{*r.value, &h.Sandbox})
		} else if !roster.answered[r.value.NodeID] {
			entries = append(entries, Entry{Record: *r.value})
		}
	}
	for id, h := range roster.sandboxes {
		if r, ok := roster.plain(id); ok && r.Tenant == tenant {
			entries = append(entries, Entry{r, &h.Sandbox})
		}
	}
	return entries, nil
}
