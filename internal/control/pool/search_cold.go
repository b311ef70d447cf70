package pool

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

const (
	// roomPatience is how long a full cluster is watched for room that is on its way.
	roomPatience = 45 * time.Second
)

// step advances a search that found no slot at hand. It returns nil and no error to be called again.
func (h *search) step(ctx context.Context) (*Claimed, error) {
	switch eval, alloc, err := h.place(ctx); {
	case err != nil:
		return nil, err
	case alloc != nil:
		return h.followPlaced(ctx, alloc)
	default:
		return h.seekRoom(ctx, eval)
	}
}

// place submits the search's job if it has none, and waits for the scheduler. The allocation is nil if Nomad found no room.
func (h *search) place(ctx context.Context) (*nomad.Evaluation, *nomad.AllocationListStub, error) {
	if h.job == (cluster.JobID{}) {
		if err := h.submit(ctx); err != nil {
			return nil, nil, err
		}
	}
	eval, err := h.claimer.Jobs.AwaitEvaluation(ctx, h.job.Tenant, h.evalID, h.since)
	if err != nil {
		return nil, nil, err
	}
	alloc, err := h.claimer.Jobs.AllocOf(ctx, h.job)
	return eval, alloc, err
}

func (h *search) submit(ctx context.Context) (err error) {
	if err := ctx.Err(); err != nil {
		return err
	}
	h.occupants, h.since = h.claimer.Jobs.Allocs.Cached(), time.Now()
	if h.job, h.evalID, err = h.claimer.Pools.MakeSlot(ctx, h.pool.avoiding(unprepared(h.claimer.Nodes.Hosts.Cached())), ColdPrefix); err != nil {
		if jobs, stale := h.claimer.Pools.Current.Fresh(ctx); stale == nil && jobs.Pools[cluster.JobID{Tenant: h.pool.Tenant, Name: h.pool.PoolName}] == nil {
			return errPoolChanged
		}
	}
	return err
}

// followPlaced claims a slot on the node where the search's own slot was placed.
func (h *search) followPlaced(ctx context.Context, alloc *nomad.AllocationListStub) (*Claimed, error) {
	if alloc.ClientStatus == nomad.AllocClientStatusFailed && !h.claimer.Nodes.Hosts.Cached()[alloc.NodeID].Full {
		return nil, StartFailed(h.pool, cluster.FailureOf(alloc))
	}
	if cluster.AllocEnded(alloc) || alloc.DesiredStatus != nomad.AllocDesiredStatusRun {
		h.job = cluster.JobID{}
		return nil, nil
	}
	claimed, err := h.claimAt(ctx, alloc.NodeID, false, 3*wait.Glance)
	switch {
	case claimed != nil || (err != nil && !cluster.Unreachable(err)):
		return claimed, err
	case err == nil && h.taken(ctx, alloc):
		h.job = cluster.JobID{}
		return nil, nil
	case time.Since(h.since) > cluster.StartTimeout:
		return nil, fault.Wrap(err, fault.Unavailable, "node %s did not start the sandbox within %s", alloc.NodeName, cluster.StartTimeout)
	case err != nil:
		return nil, wait.For(ctx, 3*wait.Glance)
	}
	return nil, nil
}

// taken reports whether another create has the allocation's slot.
func (h *search) taken(ctx context.Context, alloc *nomad.AllocationListStub) bool {
	n, err := h.claimer.Nodes.Client(ctx, alloc.NodeID)
	if err != nil {
		return false
	}
	sandboxes, _ := n.List(ctx) // if this fails, the next step asks again
	return slices.ContainsFunc(sandboxes, func(s nodeapi.Sandbox) bool {
		return s.AllocID == alloc.ID && cluster.StageOf(s.State) > cluster.StageWarm
	})
}

// seekRoom is the step for a job that Nomad did not place. Before it says that there is no
// capacity, it rules out every way in which a sandbox could be had after all.
func (h *search) seekRoom(ctx context.Context, eval *nomad.Evaluation) (*Claimed, error) {
	s, err := h.claimer.Pools.Surveys.Get(ctx)
	if err != nil {
		return nil, err
	}
	switch own := s.Slots[h.job]; {
	case own == nil:
		h.job = cluster.JobID{}
		return nil, nil
	case own.AllocID != "":
		return nil, nil
	}
	nodes := slices.DeleteFunc(s.nodesWith(h.pool.Kind), func(id string) bool { return h.claimer.Nodes.Hosts.Cached()[id].Closed })
	if claimed, err := h.claimAny(ctx, nodes, false); claimed != nil || err != nil {
		return claimed, err
	}

	var obstacle *nomad.AllocationMetric
	for _, metric := range eval.FailedTGAllocs {
		obstacle = metric
	}
	if time.Since(h.since) > roomPatience {
		return nil, h.noRoom(obstacle)
	}
	switch {
	case obstacle != nil && obstacle.NodesExhausted == 0: // no node would do, however empty
		return nil, h.noRoom(obstacle)
	case s.unsettled(h.pool.Kind):
		return nil, wait.For(ctx, wait.Glance)
	case obstacle == nil || s.lacksAny(h.occupants): // the scheduler lost a race, or room was freed since
		return nil, h.reevaluate(ctx, s)
	}
	cleared, err := h.clearRoom(ctx, s)
	if err != nil || cleared {
		return nil, err
	}
	return nil, h.noRoom(obstacle)
}

func (h *search) reevaluate(ctx context.Context, s *Survey) error {
	if err := wait.For(ctx, wait.Glance); err != nil {
		return err
	}
	evalID, _, err := h.claimer.Nomad.Jobs().ForceEvaluate(h.job.Name, nomadcall.Write(ctx, h.job.Tenant))
	if err != nil {
		return nomadcall.Failure(err, "evaluate "+h.job.Name)
	}
	h.evalID, h.occupants = evalID, s.Allocs
	return nil
}

// nodesWith returns the nodes that have a slot of a kind to give.
func (s *Survey) nodesWith(k Kind) []string {
	nodes := map[string]bool{}
	for _, sl := range s.Slots {
		if sl.Kind == k && sl.claimable() {
			nodes[sl.NodeID] = true
		}
	}
	return slices.Sorted(maps.Keys(nodes))
}

// unsettled reports whether a slot is about to appear or room about to be freed. A claimable slot of kind k counts too:
// seekRoom has just failed to claim it, so another create took it and the survey is out of date.
func (s *Survey) unsettled(k Kind) bool {
	for _, sl := range s.Slots {
		if sl.Stage == cluster.StageStarting || sl.Stage == cluster.StageEnding || (sl.Kind == k && (sl.claimable() || sl.Stage == cluster.StageSilent)) {
			return true
		}
	}
	for _, alloc := range s.Allocs {
		if alloc.DesiredStatus != nomad.AllocDesiredStatusRun && s.Inventory.Answered[alloc.NodeID] {
			return true
		}
	}
	return false
}

func (s *Survey) lacksAny(allocs cluster.Allocs) bool {
	for id := range allocs {
		if s.Allocs[id] == nil {
			return true
		}
	}
	return false
}

// noRoom names full disks, since Nomad says only that such a node lacks the driver.
func (h *search) noRoom(obstacle *nomad.AllocationMetric) error {
	err, full := noCapacity(h.pool, obstacle), 0
	for _, host := range h.claimer.Nodes.Hosts.Cached() {
		if host.Up && host.Full {
			full++
		}
	}
	if full == 0 {
		return err
	}
	return fault.New(fault.NoCapacity, "%v; the disk is full on %d of the nodes, which `yurt node list` names", err, full)
}

func noCapacity(p *Pool, obstacle *nomad.AllocationMetric) error {
	reason := "Nomad found no place for it"
	switch {
	case obstacle == nil:
	case len(obstacle.QuotaExhausted) > 0:
		reason = "the tenant's quota is used up (" + strings.Join(obstacle.QuotaExhausted, ", ") + ")"
	case len(obstacle.DimensionExhausted) > 0:
		reason = "no node has enough " + strings.Join(slices.Sorted(maps.Keys(obstacle.DimensionExhausted)), " or ") +
			" left; destroy a sandbox, ask for a smaller one or add a node"
	case len(obstacle.ConstraintFiltered) > 0:
		reason = "no node can run it (" + fault.List(slices.Collect(maps.Keys(obstacle.ConstraintFiltered))) + ")"
	case obstacle.NodesEvaluated == 0:
		reason = "no node in the pool's datacenters is ready"
	}
	return fault.New(fault.NoCapacity, "no capacity for a sandbox of %d MiB in pool %q: %s", p.Shape.MemoryMiB, p.PoolName, reason)
}

// leave disposes of the slot that the search made and did not use.
func (h *search) leave(ctx context.Context, claimed *Claimed) {
	if h.job == (cluster.JobID{}) || (claimed != nil && claimed.JobID == h.job.Name) {
		return
	}
	ctx, cancel := nomadcall.Detach(ctx)
	if claimed != nil {
		// The search took a slot that a create or the leader had made. Its own slot, if placed, stays as the replacement.
		if alloc, err := h.claimer.Jobs.AllocOf(ctx, h.job); err != nil || alloc != nil {
			cancel()
			return
		}
	}
	err := h.claimer.Pools.Withdraw(ctx, h.job)
	// The node may not have heard of the slot yet, or of the end of this search's claim on it.
	// What is still there after a few more tries is the leader's to remove.
	h.claimer.withdrawals.Go(func() {
		defer cancel()
		for tries := 0; err != nil && tries < 10 && wait.For(ctx, 3*wait.Glance) == nil; tries++ {
			err = h.claimer.Pools.Withdraw(ctx, h.job)
		}
	})
}
