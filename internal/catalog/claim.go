package catalog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/node"
)

// lingerFor is how long a claim goes on after its caller has left. A claim that was all but done
// then ends with an id that can be destroyed, and not with a sandbox that nobody knows of.
const lingerFor = time.Second

// errPoolChanged asks for the create to start again from the choice of pool.
var errPoolChanged = fault.New(fault.Unavailable, "the pool changed while the sandbox was starting; try again")

// Order asks for a sandbox.
type Order struct {
	Tenant string
	Pool   string // empty to choose by Shape
	Shape  Shape
	// Build is the one to run, in place of the one that Shape.Template leads to. The caller has made sure of both.
	Build     string
	Timeout   time.Duration
	Env       map[string]string
	Egress    policy.Request
	Lifecycle node.LifecycleRequest
	// From starts it from a snapshot, whose machine Shape must then be.
	From *node.Origin
	// Home is the pool to use if it is still there, when From is set and Pool is not.
	Home string
	// Platform is that of From's snapshot. If it is empty, the node that is asked refuses what it cannot load.
	Platform string
	// HostKernel is the one under which From's snapshot was taken, if that is known.
	HostKernel string

	// permit and its rights are those of the context, and zero for the keeper.
	permit *Permit
	rights Rights
	// latest is the build that Shape.Template leads to, if Build is not set.
	latest stored
	// room is a slot that was made for it.
	room *reservation
	// aim is told of each node before it is asked, and returns the generation to claim there.
	aim func(ctx context.Context, nodeID string) (int, error)
}

// Claimed is a sandbox that has no record yet. The keeper stops it unless it soon gets one.
type Claimed struct {
	node.Sandbox
	NodeID string
	// ColdReason says why there was no warm slot, and is empty if there was.
	ColdReason string
	Outbound   node.Outbound
}

// Claim turns a slot into a sandbox. With a warm slot at hand that is one call to its node.
// Otherwise it waits for a slot, or says that there is no room for one.
func (c *Catalog) Claim(ctx context.Context, o Order) (claimed Claimed, err error) {
	ctx, end := watchClaim(ctx, o.Tenant)
	defer end(&claimed, &err)
	o, err = permitted(ctx, o)
	if err == nil {
		o, err = c.locate(ctx, o)
	}
	if err != nil {
		return Claimed{}, err
	}
	for attempt := 0; ; attempt++ {
		p, err := c.choose(ctx, o, attempt == 0)
		if err == nil {
			p, err = c.pinFor(ctx, p, o)
		}
		if err != nil {
			return Claimed{}, err
		}
		claimed, err := c.within(ctx, p, o, func(o Order) (Claimed, error) { return (&hunt{Catalog: c, pool: p, order: o}).run(ctx) })
		if !errors.Is(err, errPoolChanged) || attempt == 3 {
			return claimed, err
		}
	}
}

// hunt is one create's search for a slot. Slots of a kind are interchangeable, so it takes the
// first that it can get, whoever made it, and another create may take the one that it made.
type hunt struct {
	*Catalog
	pool  *pool
	order Order

	job       jobID    // the slot that it made; zero if there is none
	evalID    string   // the job's last evaluation
	occupants allocSet // what held room when that began
	since     time.Time
	clearings int
}

func (h *hunt) run(ctx context.Context) (Claimed, error) {
	capable, err := capableNodes(h.hosts.cached(), h.order.Platform)
	if err != nil {
		return Claimed{}, err
	}
	if claimed, err := h.claimPreferred(ctx, capable); claimed != nil {
		return *claimed, nil
	} else if err != nil && fault.CodeOf(err) != fault.StartFailed {
		return Claimed{}, err
	}
	nodes := h.likelyAmong(capable)
	claimed, err := h.claimAny(ctx, nodes, true)
	if claimed == nil && err == nil {
		claimed, err = h.claimOutgoing(ctx, capable)
	}
	if claimed != nil {
		return *claimed, nil
	}
	// A warm slot that turns out to be broken is no reason to fail.
	if code := fault.CodeOf(err); err != nil && (ctx.Err() != nil || (code != fault.StartFailed && code != fault.Internal)) {
		return Claimed{}, err
	} else if err != nil {
		h.log.Warn("a warm slot could not be claimed", "pool", h.pool.pool, "error", err)
	}

	claimed, err = h.claimAny(ctx, h.withoutUnprepared(nodes), false)
	reason := h.coldReason()
	if claimed == nil && capable != nil {
		h.pool = h.pool.pin(capable)
	}
	for claimed == nil && err == nil {
		claimed, err = h.step(ctx)
	}
	h.leave(ctx, claimed)
	if err != nil {
		return Claimed{}, err
	}
	if err := h.confirm(ctx, claimed); err != nil {
		h.Discard(ctx, claimed.NodeID, claimed.ID)
		return Claimed{}, err
	}
	claimed.ColdReason = reason
	return *claimed, nil
}

// likelyNodes guesses from memory which nodes have a slot to give, the likeliest first.
func (h *hunt) likelyNodes() []string {
	slots, hosts := h.jobs.cached().slots, h.hosts.cached()
	free := map[string]int{}
	for _, alloc := range h.allocs.cached() {
		job := slots[jobID{alloc.Namespace, alloc.JobID}]
		if job != nil && kindOf(job) == h.pool.kind && alloc.DesiredStatus == nomad.AllocDesiredStatusRun &&
			hosts[alloc.NodeID].up && !hosts[alloc.NodeID].closed && !h.records.tagged(alloc.ID) {
			free[alloc.NodeID]++
		}
	}
	nodes := slices.Collect(maps.Keys(free))
	// Replicas that guess alike would all ask the same node first.
	rand.Shuffle(len(nodes), func(i, j int) { nodes[i], nodes[j] = nodes[j], nodes[i] })
	slices.SortStableFunc(nodes, func(a, b string) int { return cmp.Compare(free[b], free[a]) })
	return nodes
}

// claimAny asks the nodes in turn. It returns nil and no error if none gave a slot.
func (h *hunt) claimAny(ctx context.Context, nodes []string, warmOnly bool) (*Claimed, error) {
	for _, nodeID := range nodes {
		claimed, err := h.claimAt(ctx, nodeID, warmOnly, 0)
		if claimed != nil || passOver(err) != nil {
			return claimed, err
		}
	}
	return nil, ctx.Err()
}

// claimAt asks one node. It returns nil and no error if that has no slot.
func (h *hunt) claimAt(ctx context.Context, nodeID string, warmOnly bool, patience time.Duration) (*Claimed, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	n, err := h.Node(ctx, nodeID)
	if err != nil {
		return nil, err
	}
	from := h.order.From
	if h.order.aim != nil {
		from = new(*from)
		if from.Generation, err = h.order.aim(ctx, nodeID); err != nil {
			return nil, err
		}
	}
	lingering, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(lingerFor, cancel) })()
	if warmOnly && from == nil {
		// Nothing here has to be waited for, so a node that takes long is passed over.
		defer time.AfterFunc(2*callTimeout, cancel).Stop()
	}

	claimed, err := n.Claim(lingering, node.Claim{
		Tenant: h.pool.tenant, Pool: h.pool.pool, Revision: h.pool.revision,
		Timeout: h.order.Timeout, Env: h.order.Env, Egress: h.order.Egress, Secrets: h.order.rights.Secrets,
		Lifecycle: h.order.Lifecycle, From: from, WarmOnly: warmOnly, Patience: patience,
	})
	switch code := fault.CodeOf(err); {
	case ctx.Err() != nil:
		if err == nil {
			h.Discard(ctx, nodeID, claimed.ID)
		}
		return nil, ctx.Err()
	case code == node.NoSlot || code == fault.SandboxNotFound: // the second: it was stopped under the claim
		return nil, nil
	case err != nil:
		return nil, err
	}
	if from != nil {
		h.loads.note(from.Snapshot, nodeID)
	}
	return &Claimed{Sandbox: claimed.Sandbox, NodeID: nodeID, Outbound: claimed.Outbound}, nil
}

// confirm checks a slot that was claimed while it was new. Its job may have been withdrawn in the
// instant of its placement, or dispatched in the instant that the pool changed.
func (h *hunt) confirm(ctx context.Context, claimed *Claimed) error {
	job, _, err := h.nomad.Jobs().Info(claimed.JobID, query(ctx, claimed.Tenant))
	switch {
	case statusOf(err) == http.StatusNotFound:
		return errPoolChanged
	case err != nil:
		return nomadFailure(err, "read job "+claimed.JobID)
	case *job.Stop || (!h.pool.custom && job.Dispatched && revisionOf(job) != h.pool.jobRevision()):
		return errPoolChanged
	}
	return nil
}

func (h *hunt) coldReason() string {
	switch p := h.pool; {
	case p.custom:
		return fmt.Sprintf("no pool keeps template %q warm in this size", p.shape.Template)
	case p.warm == 0:
		return fmt.Sprintf("pool %q keeps no sandbox warm", p.pool)
	default:
		return fmt.Sprintf("pool %q had no warm sandbox left", p.pool)
	}
}

// Discard destroys a sandbox that its creator does not want after all, even if ctx has ended.
func (c *Catalog) Discard(ctx context.Context, nodeID, id string) {
	ctx, cancel := detach(ctx)
	defer cancel()
	n, err := c.Node(ctx, nodeID)
	if err == nil {
		err = n.Destroy(ctx, id)
	}
	if err != nil && fault.CodeOf(err) != fault.SandboxNotFound {
		c.log.Warn("an unwanted sandbox could not be destroyed yet", "sandbox", id, "error", err)
	}
}
