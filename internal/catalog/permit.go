package catalog

import (
	"context"
	"slices"
	"sync"
)

// A Permit puts claims under a key's rights and its tenant's limits. It stands for one VM at a time, from before
// its claim until its record counts it. The keeper's claims have none, so no limit strands a sandbox that must move.
type Permit struct {
	catalog *Catalog
	tenant  string
	rights  Rights

	// The tenant's seating guards these.
	memoryMiB int
	sandboxes []string // that it has stood for, whose records must not count beside it
	firm      bool     // its VM runs, or is about to
	exempt    bool
}

// seating is the permits of one tenant that count towards its limits on this replica.
type seating struct {
	sync.Mutex
	permits map[*Permit]bool
}

// NewPermit returns a permit that takes no room yet. The caller must release it.
func (c *Catalog) NewPermit(tenant string, rights Rights) *Permit {
	return &Permit{catalog: c, tenant: tenant, rights: rights}
}

type permitKey struct{}

// Attach returns a context whose claims use the permit.
func (p *Permit) Attach(ctx context.Context) context.Context {
	return context.WithValue(ctx, permitKey{}, p)
}

func (p *Permit) seating() *seating {
	s, known := p.catalog.seatings.Load(p.tenant)
	if !known {
		s, _ = p.catalog.seatings.LoadOrStore(p.tenant, &seating{permits: map[*Permit]bool{}})
	}
	return s.(*seating)
}

// Release gives up the permit's room. Call it once the sandbox's record is written, or the VM is gone.
func (p *Permit) Release() {
	s := p.seating()
	s.Lock()
	defer s.Unlock()
	delete(s.permits, p)
}

// Keep holds the room of a running sandbox while its VM is replaced, even if the tenant is over a limit.
func (p *Permit) Keep(r Record) {
	s := p.seating()
	s.Lock()
	defer s.Unlock()
	p.memoryMiB, p.sandboxes, p.firm, p.exempt = r.MemoryMiB, []string{r.ID}, true, true
	s.permits[p] = true
}

// Reserve takes room for a VM that is yet to be claimed, or gives fault.LimitExceeded.
func (p *Permit) Reserve(ctx context.Context, memoryMiB int) error {
	return p.take(ctx, "", memoryMiB, false)
}

// take makes no call while there is room. It refuses only once it has caught up with the other replicas.
func (p *Permit) take(ctx context.Context, sandbox string, memoryMiB int, firm bool) error {
	limits, err := p.catalog.Limits(ctx, p.tenant)
	if err != nil || !limits.countsVMs() {
		return err
	}
	if p.trySeat(limits, sandbox, memoryMiB, firm) == nil {
		return nil
	}
	if err := p.catalog.syncTenant(ctx, p.tenant); err != nil {
		return err
	}
	if refuse := p.trySeat(limits, sandbox, memoryMiB, firm); refuse != nil {
		return refuse()
	}
	return nil
}

func (l Limits) countsVMs() bool { return l.Sandboxes != nil || l.MemoryMiB != nil }

// trySeat returns nil if the permit got its room, and otherwise what makes the refusal.
func (p *Permit) trySeat(limits Limits, sandbox string, memoryMiB int, firm bool) (refuse func() error) {
	s := p.seating()
	s.Lock()
	defer s.Unlock()
	if sandbox != "" && !slices.Contains(p.sandboxes, sandbox) {
		p.sandboxes = append(p.sandboxes, sandbox)
	}
	switch count, memory := p.others(s, firm); {
	case p.exempt:
		return nil
	case limits.Sandboxes != nil && count >= *limits.Sandboxes:
		return func() error {
			return Exceeded(p.tenant, LimitSandboxes, *limits.Sandboxes, "it has %d running or starting; kill or pause one", count)
		}
	case limits.MemoryMiB != nil && memory+int64(memoryMiB) > *limits.MemoryMiB:
		return func() error {
			return Exceeded(p.tenant, LimitMemory, *limits.MemoryMiB, "its sandboxes have %d, which leaves no room for %d more; kill or pause one, or ask for less", memory, memoryMiB)
		}
	}
	p.memoryMiB, p.firm, s.permits[p] = memoryMiB, firm, true
	return nil
}

// others counts the tenant's VMs but the permit's own. With onlyFirm it leaves out claims that may yet
// be refused, so that of several which race for the last room one gets it.
func (p *Permit) others(s *seating, onlyFirm bool) (count, memoryMiB int64) {
	counted := map[string]bool{}
	for _, id := range p.sandboxes {
		counted[id] = true
	}
	for other := range s.permits {
		if other == p || (onlyFirm && !other.firm) || slices.ContainsFunc(other.sandboxes, func(id string) bool { return counted[id] }) {
			continue
		}
		for _, id := range other.sandboxes {
			counted[id] = true
		}
		count, memoryMiB = count+1, memoryMiB+int64(other.memoryMiB)
	}
	for _, r := range p.catalog.records.awake(p.tenant) {
		if !counted[r.name] && r.value.takesRoom() {
			count, memoryMiB = count+1, memoryMiB+int64(r.value.MemoryMiB)
		}
	}
	return count, memoryMiB
}

// takesRoom reports whether the sandbox has a VM, or a node has been asked for one.
func (r *Record) takesRoom() bool {
	return r.State == Running || (r.State == Paused && r.Start.NodeID != "")
}
