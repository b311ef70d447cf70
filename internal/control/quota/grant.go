package quota

import (
	"context"
	"slices"
	"sync"

	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
)

// A Grant puts claims under a key's rights and its tenant's limits. It stands for one VM at a time, from before
// its claim until its record counts it.
type Grant struct {
	quotas *Quotas
	peers  *grants // the tenant's
	Tenant string
	Rights auth.Rights

	// The mutex of peers guards these.
	memoryMiB int
	sandboxes []string // the ids that it has stood for; their records must not be counted again
	firm      bool     // its VM runs, or is about to
	exempt    bool
}

// grants is the grants of one tenant that count towards its limits on this replica.
type grants struct {
	sync.Mutex
	active map[*Grant]bool
}

// Unlimited is the grant of what no caller asked for, such as a move: no limit may strand a sandbox.
func Unlimited() *Grant { return &Grant{Rights: auth.Rights{Role: auth.Admin}} }

// Counts reports whether the tenant's limits apply, as they do to all but Unlimited.
func (g *Grant) Counts() bool { return g.quotas != nil }

// NewGrant returns a grant that takes no room yet. The caller must release it.
func (q *Quotas) NewGrant(c auth.Caller) *Grant {
	peers, _ := q.tenants.LoadOrStore(c.Tenant, &grants{active: map[*Grant]bool{}})
	return &Grant{quotas: q, peers: peers.(*grants), Tenant: c.Tenant, Rights: c.Rights}
}

// Release gives up the grant's room. Call it once the sandbox's record is written, or the VM is gone.
func (g *Grant) Release() {
	if !g.Counts() {
		return
	}
	g.peers.Lock()
	defer g.peers.Unlock()
	delete(g.peers.active, g)
}

// Keep reserves the room of a running sandbox while its VM is replaced, even if the tenant is over a limit.
func (g *Grant) Keep(r lifecycle.Record) {
	if !g.Counts() {
		return
	}
	g.peers.Lock()
	defer g.peers.Unlock()
	g.memoryMiB, g.sandboxes, g.firm, g.exempt = r.MemoryMiB, []string{r.ID}, true, true
	g.peers.active[g] = true
}

// Reserve takes room for a VM that is yet to be claimed, or gives fault.LimitExceeded.
func (g *Grant) Reserve(ctx context.Context, memoryMiB int) error {
	return g.Take(ctx, "", memoryMiB, false)
}

// Take reserves room for a VM, or gives fault.LimitExceeded. sandbox is its id, if known, and firm says that it runs or is
// about to. Take makes no call while there is room, and refuses only once it has caught up with the other replicas.
func (g *Grant) Take(ctx context.Context, sandbox string, memoryMiB int, firm bool) error {
	if !g.Counts() {
		return nil
	}
	limits, err := g.quotas.Limits(ctx, g.Tenant)
	if err != nil || !limits.CountsVMs() {
		return err
	}
	if g.tryTake(limits, sandbox, memoryMiB, firm) == nil {
		return nil
	}
	if err := g.quotas.records.SyncTenant(ctx, g.Tenant); err != nil {
		return err
	}
	if refuse := g.tryTake(limits, sandbox, memoryMiB, firm); refuse != nil {
		return refuse()
	}
	return nil
}

// CountsVMs reports whether a limit on sandboxes or memory is set. Without one, a claim needs no counting.
func (l Limits) CountsVMs() bool { return l.Sandboxes != nil || l.MemoryMiB != nil }

// tryTake returns nil if the grant got its room, and otherwise a function that counts and returns the refusal.
func (g *Grant) tryTake(limits Limits, sandbox string, memoryMiB int, firm bool) (refuse func() error) {
	g.peers.Lock()
	defer g.peers.Unlock()
	if sandbox != "" && !slices.Contains(g.sandboxes, sandbox) {
		g.sandboxes = append(g.sandboxes, sandbox)
	}
	switch count, memory := g.others(firm); {
	case g.exempt:
		return nil
	case limits.Sandboxes != nil && count >= *limits.Sandboxes:
		return func() error {
			return exceeded(g.Tenant, LimitSandboxes, *limits.Sandboxes, "it has %d running or starting; kill or pause one", count)
		}
	case limits.MemoryMiB != nil && memory+int64(memoryMiB) > *limits.MemoryMiB:
		return func() error {
			return exceeded(g.Tenant, LimitMemory, *limits.MemoryMiB, "its sandboxes have %d, which leaves no room for %d more; kill or pause one, or ask for less", memory, memoryMiB)
		}
	}
	g.memoryMiB, g.firm, g.peers.active[g] = memoryMiB, firm, true
	return nil
}

// others counts the tenant's VMs but the grant's own. With onlyFirm it leaves out claims that may yet
// be refused, so that of several which race for the last room one gets it.
func (g *Grant) others(onlyFirm bool) (count, memoryMiB int64) {
	counted := map[string]bool{}
	for _, id := range g.sandboxes {
		counted[id] = true
	}
	for other := range g.peers.active {
		if other == g || (onlyFirm && !other.firm) || slices.ContainsFunc(other.sandboxes, func(id string) bool { return counted[id] }) {
			continue
		}
		for _, id := range other.sandboxes {
			counted[id] = true
		}
		count, memoryMiB = count+1, memoryMiB+int64(other.memoryMiB)
	}
	for _, r := range g.quotas.records.Awake(g.Tenant) {
		if !counted[r.Name] && r.Value.TakesRoom() {
			count, memoryMiB = count+1, memoryMiB+int64(r.Value.MemoryMiB)
		}
	}
	return count, memoryMiB
}
