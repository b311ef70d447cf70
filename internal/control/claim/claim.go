// Package claim gets a VM for each create, resume and fork. It chooses a pool, takes a warm slot, and makes one if none is warm.
package claim

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/control/pool"
	"github.com/yurt-sandbox/yurt/internal/control/quota"
	"github.com/yurt-sandbox/yurt/internal/control/records"
	"github.com/yurt-sandbox/yurt/internal/control/templates"
	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/sorted"
	"github.com/yurt-sandbox/yurt/internal/spec"
	"github.com/yurt-sandbox/yurt/internal/telemetry"
)

// Claimer turns slots into sandboxes. It is safe for concurrent use.
type Claimer struct {
	Nomad     *nomad.Client
	Nodes     *cluster.Nodes
	Jobs      *cluster.Jobs
	Records   *records.Mirror
	Quotas    *quota.Quotas
	Pools     *pool.Pools
	Templates *templates.Resolver
	Log       *slog.Logger

	// loads has where this replica last started each snapshot, for snapshots whose own sandbox has gone.
	loads       *lru.Cache[string, lastLoad]
	withdrawals sync.WaitGroup
	leftBoots   sync.Map // by tenant, a *rate.Limiter
}

// New completes a Claimer whose exported fields are set.
func New(c *Claimer) *Claimer {
	c.loads, _ = lru.New[string, lastLoad](maxLoaded) // it fails only for a size below 1
	return c
}

// Wait returns once the slots of cancelled claims are withdrawn.
func (c *Claimer) Wait() { c.withdrawals.Wait() }

// OrderFrom asks for a slot that fits a snapshot.
func OrderFrom(tenant string, info snapshot.Info) Order {
	m := info.Machine
	platform, kernel := cluster.NeedsOf(info)
	return Order{
		Tenant: tenant, Home: m.Pool, Platform: platform, HostKernel: kernel, From: &nodeapi.Origin{Snapshot: info.ID},
		Shape: spec.Shape{Template: m.Template, VCPUs: m.VCPUs, MemoryMiB: m.MemoryMB, DiskMiB: m.DiskMB},
	}
}

// lingerFor is how long a claim goes on after its caller has left. A claim that was all but done
// then ends with an id that can be destroyed, and not with a sandbox that nobody knows of.
const lingerFor = time.Second

// errPoolChanged asks for the create to start again from the choice of pool.
var errPoolChanged = fault.New(fault.Unavailable, "the pool changed while the sandbox was starting; try again")

// Order asks for a sandbox.
type Order struct {
	Tenant string
	Pool   string // empty to choose by Shape
	Shape  spec.Shape
	// Build is the one to run, in place of the one that Shape.Template leads to. The caller has checked both.
	Build string
	spec.Options
	Egress policy.Request
	// From starts it from a snapshot, whose machine Shape must then be.
	From *nodeapi.Origin
	// Home is the pool to use if it is still there, when From is set and Pool is not.
	Home string
	// Platform is that of From's snapshot. If it is empty, the node that is asked refuses what it cannot load.
	Platform string
	// HostKernel is the one under which From's snapshot was taken, if that is known.
	HostKernel string

	// NoRetry says that nobody will ask for this template again, so its boot ends when the caller leaves.
	NoRetry bool

	// Grant has the rights and the limits under which it is claimed. Without one it is refused.
	Grant *quota.Grant
	// latest is the build that Shape.Template leads to, if Build is not set.
	latest templates.Resolved
	// Reserved is the slot that Reserve made for this move, if any.
	Reserved *Reservation
	// Issue is called before each node is asked for a slot, and returns the generation to claim there.
	Issue func(ctx context.Context, nodeID string) (int, error)
}

// Claimed is a sandbox that has no record yet. The leader stops it unless it soon gets one.
type Claimed struct {
	nodeapi.Sandbox
	NodeID string
	// ColdReason says why there was no warm slot, and is empty if there was.
	ColdReason string
	Outbound   nodeapi.Outbound
}

// Claim turns a slot into a sandbox. With a warm slot at hand that is one call to its node.
// Otherwise it waits for a slot, or says that there is no room for one.
func (c *Claimer) Claim(ctx context.Context, o Order) (claimed Claimed, err error) {
	ctx, end := watchClaim(ctx, o.Tenant)
	defer end(&claimed, &err)
	if err = o.checkRights(); err == nil {
		o, err = c.locate(ctx, o)
	}
	if err != nil {
		return Claimed{}, err
	}
	for attempt := 0; ; attempt++ {
		chosen, err := c.Choose(ctx, o, attempt == 0)
		if err != nil {
			return Claimed{}, err
		}
		p, err := c.pinFor(ctx, chosen, o)
		if err != nil {
			return Claimed{}, err
		}
		claimed, err := c.WithinQuota(ctx, p, o, func(o Order) (Claimed, error) { return (&search{claimer: c, pool: p, order: o}).run(ctx) })
		if code := fault.CodeOf(err); attempt == 0 && (code == fault.StartFailed || code == fault.TemplateNotFound) {
			// The first choice came from the cache. An operator who has just mended the pool must not get the old pool's failure.
			if now, stale := c.Choose(ctx, o, false); stale == nil && now.Revision != chosen.Revision {
				continue
			}
		}
		if !errors.Is(err, errPoolChanged) || attempt == 3 {
			return claimed, err
		}
	}
}

var (
	claimCount = telemetry.API.Counter("yurt_claims_total",
		"Slots that creates, resumes and forks took, by whether one was warm or cold.", "tenant", "pool", "slot")
	claimFailures = telemetry.API.Counter("yurt_claim_failures_total", "Creates, resumes and forks that got no slot, by the fault's code.", "tenant", "code")
)

// watchClaim returns the context of a claim, and what to call with its outcome.
func watchClaim(ctx context.Context, tenant string) (context.Context, func(*Claimed, *error)) {
	telemetry.Tag(ctx, "tenant", tenant)
	ctx, end := telemetry.Phase(ctx, "find_slot")
	return ctx, func(claimed *Claimed, err *error) {
		defer end(err)
		if *err != nil {
			if !errors.Is(ctx.Err(), context.Canceled) {
				claimFailures.WithLabelValues(tenant, telemetry.Outcome(*err)).Inc()
			}
			return
		}
		slot := "warm"
		if claimed.ColdReason != "" {
			slot = "cold"
		}
		claimCount.WithLabelValues(tenant, claimed.Pool, slot).Inc()
		telemetry.Tag(ctx, "sandbox", claimed.ID)
		telemetry.Tag(ctx, "node", claimed.NodeID)
		telemetry.Tag(ctx, "slot", slot)
	}
}

// WithTenantKey makes a call that needs the tenant's encryption key. Only a node can use that key, and only with the
// identity of one of the tenant's slots. So it asks a node that has such a slot, and starts a temporary VM if none has.
func WithTenantKey[T any](ctx context.Context, c *Claimer, tenant string, call func(nodeapi.Node) (T, error)) (answer T, _ error) {
	var mu sync.Mutex
	nodes := map[string]nodeapi.Node{}
	if err := c.Nodes.Each(ctx, func(ctx context.Context, id string, n nodeapi.Node) {
		slots, _ := n.List(ctx) // a node that does not answer is passed over
		if slices.ContainsFunc(slots, func(slot nodeapi.Sandbox) bool { return slot.Tenant == tenant }) {
			mu.Lock()
			defer mu.Unlock()
			nodes[id] = n
		}
	}); err != nil {
		return answer, err
	}
	var tooOld error
	for _, n := range sorted.Map(nodes) {
		if answer, err := call(n); fault.CodeOf(err) == fault.Unsupported {
			tooOld = err
		} else if fault.CodeOf(err) != nodeapi.NoSlot {
			return answer, err
		}
	}
	if tooOld != nil {
		return answer, tooOld
	}
	answer, err := WithTempVM(ctx, c, Order{Tenant: tenant, Grant: quota.Unlimited()}, func(n nodeapi.Node, _ string) (T, error) { return call(n) })
	if fault.CodeOf(err) == nodeapi.NoSlot {
		err = fault.New(fault.Unsupported, "the tenant's pool has no identity named yurt_snapshots; add the one in jobs/pool.nomad.hcl")
	}
	return answer, err
}

// tempVMTimeout is how long a temporary VM lives if its replica dies.
const tempVMTimeout = 5 * time.Minute

// WithTempVM claims a VM for one call, and destroys it. It gets no record, so nobody else can see or reach it.
func WithTempVM[T any](ctx context.Context, c *Claimer, order Order, call func(n nodeapi.Node, id string) (T, error)) (answer T, _ error) {
	order.Timeout, order.Lifecycle = tempVMTimeout, spec.NoLifecycle()
	claimed, err := c.Claim(ctx, order)
	if err != nil {
		return answer, err
	}
	defer c.Nodes.Discard(ctx, claimed.NodeID, claimed.ID)
	n, err := c.Nodes.Client(ctx, claimed.NodeID)
	if err != nil {
		return answer, err
	}
	if answer, err = call(n, claimed.ID); fault.CodeOf(err) == fault.SandboxNotFound {
		err = fault.Wrap(err, fault.Unavailable, "the VM that was started for this request ended before it had answered; try again")
	}
	return answer, err
}

// giveBack undoes a claim. A resumed sandbox is paused again, and never destroyed: if that call
// seemed to fail, the VM would become the sandbox, and the call could still arrive and kill it.
func (c *Claimer) giveBack(ctx context.Context, o Order, nodeID, id string) {
	if o.Issue == nil {
		c.Nodes.Discard(ctx, nodeID, id)
		return
	}
	ctx, cancel := nomadcall.Detach(ctx)
	defer cancel()
	_ = c.Nodes.Call(ctx, nodeID, func(n nodeapi.Node) error { // settling the start finds out how this went
		_, err := n.Pause(ctx, nodeapi.PauseRequest{ID: id, Kind: snapshot.Pause})
		return err
	})
}
