package pool

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
)

// search is one create's search for a slot. Slots of a kind are interchangeable, so a search takes the first
// that it can get, whoever made it, and another create may take the slot that this search made.
type search struct {
	claimer *Claimer
	pool    *Pool
	order   Order

	job       cluster.JobID  // the slot that it made; zero if there is none
	evalID    string         // the job's last evaluation
	occupants cluster.Allocs // the allocations that held room when that evaluation began
	since     time.Time
	clearings int
}

func (h *search) run(ctx context.Context) (Claimed, error) {
	capable, err := cluster.CapableNodes(h.claimer.Nodes.Hosts.Cached(), h.order.Platform)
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
		h.claimer.Log.Warn("a warm slot could not be claimed", "pool", h.pool.PoolName, "error", err)
	}

	claimed, err = h.claimAny(ctx, h.withoutUnprepared(nodes), false)
	reason := h.coldReason()
	if claimed == nil && capable != nil {
		h.pool = h.pool.Pin(capable)
	}
	for claimed == nil && err == nil {
		claimed, err = h.step(ctx)
	}
	h.leave(ctx, claimed)
	if err != nil {
		return Claimed{}, err
	}
	if err := h.confirm(ctx, claimed); err != nil {
		h.claimer.Nodes.Discard(ctx, claimed.NodeID, claimed.ID)
		return Claimed{}, err
	}
	claimed.ColdReason = reason
	return *claimed, nil
}

// likelyNodes guesses from memory which nodes have a slot to give, the likeliest first.
func (h *search) likelyNodes() []string {
	slots, hosts := h.claimer.Pools.Current.Cached().Slots, h.claimer.Nodes.Hosts.Cached()
	free := map[string]int{}
	for _, alloc := range h.claimer.Jobs.Allocs.Cached() {
		job := slots[cluster.JobID{Tenant: alloc.Namespace, Name: alloc.JobID}]
		if job != nil && KindOf(job) == h.pool.Kind && alloc.DesiredStatus == nomad.AllocDesiredStatusRun &&
			hosts[alloc.NodeID].Up && !hosts[alloc.NodeID].Closed && !h.claimer.Records.Tagged(alloc.ID) {
			free[alloc.NodeID]++
		}
	}
	// Ties are broken at random, or replicas that guess alike would all ask the same node first.
	nodes, lots := slices.Sorted(maps.Keys(free)), map[string]string{}
	for _, id := range nodes {
		lots[id] = rand.Text()
	}
	slices.SortFunc(nodes, func(a, b string) int { return cmp.Or(cmp.Compare(free[b], free[a]), cmp.Compare(lots[a], lots[b])) })
	return nodes
}

// claimAny asks the nodes in turn. It returns nil and no error if none gave a slot.
func (h *search) claimAny(ctx context.Context, nodes []string, warmOnly bool) (*Claimed, error) {
	for _, nodeID := range nodes {
		claimed, err := h.claimAt(ctx, nodeID, warmOnly, 0)
		if claimed != nil || passOver(err) != nil {
			return claimed, err
		}
	}
	return nil, ctx.Err()
}

// claimAt asks one node. It returns nil and no error if that has no slot.
func (h *search) claimAt(ctx context.Context, nodeID string, warmOnly bool, patience time.Duration) (*Claimed, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	n, err := h.claimer.Nodes.Client(ctx, nodeID)
	if err != nil {
		return nil, err
	}
	from := h.order.From
	if h.order.Issue != nil {
		from = new(*from)
		if from.Generation, err = h.order.Issue(ctx, nodeID); err != nil {
			return nil, err
		}
	}
	lingering, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(lingerFor, cancel) })()
	if warmOnly && from == nil {
		// Nothing here has to be waited for, so a node that takes long is passed over.
		defer time.AfterFunc(2*nomadcall.Timeout, cancel).Stop()
	}

	claimed, err := n.Claim(lingering, nodeapi.Claim{
		Tenant: h.pool.Tenant, Pool: h.pool.PoolName, Revision: h.pool.Revision,
		Timeout: h.order.Timeout, Env: h.order.Env, Egress: h.order.Egress, Secrets: h.order.Grant.Rights.Secrets,
		Lifecycle: h.order.Lifecycle, From: from, WarmOnly: warmOnly, Patience: patience,
	})
	switch code := fault.CodeOf(err); {
	case ctx.Err() != nil:
		if err == nil {
			h.claimer.Nodes.Discard(ctx, nodeID, claimed.ID)
		}
		return nil, ctx.Err()
	case code == nodeapi.NoSlot || code == fault.SandboxNotFound: // the second: it was stopped under the claim
		return nil, nil
	case err != nil:
		return nil, err
	}
	if from != nil {
		h.claimer.Loads.Note(from.Snapshot, nodeID)
	}
	return &Claimed{Sandbox: claimed.Sandbox, NodeID: nodeID, Outbound: claimed.Outbound}, nil
}

// confirm checks the job of a slot that was claimed while it was new, and gives errPoolChanged after either of two races.
// In one, Withdraw sees no allocation, Nomad places the job, and Withdraw purges it, so Nomad will stop the claimed VM.
// In the other, an operator changes the pool between Choose and the dispatch, so the slot is not what its meta says.
func (h *search) confirm(ctx context.Context, claimed *Claimed) error {
	job, _, err := h.claimer.Nomad.Jobs().Info(claimed.JobID, nomadcall.Query(ctx, claimed.Tenant))
	switch {
	case nomadcall.Status(err) == http.StatusNotFound:
		return errPoolChanged
	case err != nil:
		return nomadcall.Failure(err, "read job "+claimed.JobID)
	case *job.Stop || (!h.pool.Custom && job.Dispatched && RevisionOf(job) != h.pool.jobRevision()):
		return errPoolChanged
	}
	return nil
}

func (h *search) coldReason() string {
	switch p := h.pool; {
	case p.Custom:
		return fmt.Sprintf("no pool keeps template %q warm in this size", p.Shape.Template)
	case p.Warm == 0:
		return fmt.Sprintf("pool %q keeps no sandbox warm", p.PoolName)
	default:
		return fmt.Sprintf("pool %q had no warm sandbox left", p.PoolName)
	}
}

// likelyAmong is likelyNodes within the result of CapableNodes.
func (h *search) likelyAmong(capable []string) []string {
	return slices.DeleteFunc(h.likelyNodes(), func(id string) bool { return capable != nil && !slices.Contains(capable, id) })
}
