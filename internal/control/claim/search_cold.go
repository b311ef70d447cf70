package claim

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/control/pool"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

// step advances a search that found no slot at hand. It returns nil and no error to be called again.
func (s *search) step(ctx context.Context) (*Claimed, error) {
	switch eval, alloc, err := s.place(ctx); {
	case err != nil:
		return nil, err
	case alloc != nil:
		return s.followPlaced(ctx, alloc)
	default:
		return s.seekRoom(ctx, eval)
	}
}

// place submits the search's job if it has none, and waits for the scheduler. The allocation is nil if Nomad found no room.
func (s *search) place(ctx context.Context) (*nomad.Evaluation, *nomad.AllocationListStub, error) {
	if s.job == (cluster.JobID{}) {
		if err := s.submit(ctx); err != nil {
			return nil, nil, err
		}
	}
	eval, err := s.claimer.Jobs.AwaitEvaluation(ctx, s.job.Tenant, s.evalID, s.since)
	if err != nil {
		return nil, nil, err
	}
	alloc, err := s.claimer.Jobs.AllocOf(ctx, s.job)
	return eval, alloc, err
}

func (s *search) submit(ctx context.Context) (err error) {
	if err := ctx.Err(); err != nil {
		return err
	}
	s.occupants, s.since = s.claimer.Jobs.Allocs.Cached(), time.Now()
	if s.job, s.evalID, err = s.claimer.Pools.MakeSlot(ctx, s.pool.Avoiding(cluster.Unprepared(s.claimer.Nodes.Hosts.Cached())), pool.ColdPrefix); err != nil {
		if jobs, stale := s.claimer.Pools.Current.Fresh(ctx); stale == nil && jobs.Pools[cluster.JobID{Tenant: s.pool.Tenant, Name: s.pool.PoolName}] == nil {
			return errPoolChanged
		}
	}
	return err
}

// followPlaced claims a slot on the node where the search's own slot was placed.
func (s *search) followPlaced(ctx context.Context, alloc *nomad.AllocationListStub) (*Claimed, error) {
	if alloc.ClientStatus == nomad.AllocClientStatusFailed && !s.claimer.Nodes.Hosts.Cached()[alloc.NodeID].Full {
		return nil, pool.StartFailed(s.pool, cluster.FailureOf(alloc))
	}
	if cluster.AllocEnded(alloc) || alloc.DesiredStatus != nomad.AllocDesiredStatusRun {
		s.job = cluster.JobID{}
		return nil, nil
	}
	claimed, err := s.claimAt(ctx, alloc.NodeID, false, 3*wait.Glance)
	switch {
	case claimed != nil || (err != nil && !cluster.Unreachable(err)):
		return claimed, err
	case err == nil && s.taken(ctx, alloc):
		s.job = cluster.JobID{}
		return nil, nil
	case time.Since(s.since) > cluster.StartTimeout:
		return nil, fault.Wrap(err, fault.Unavailable, "node %s did not start the sandbox within %s", alloc.NodeName, cluster.StartTimeout)
	case err != nil:
		return nil, wait.For(ctx, 3*wait.Glance)
	}
	return nil, nil
}

// taken reports whether another create has the allocation's slot.
func (s *search) taken(ctx context.Context, alloc *nomad.AllocationListStub) bool {
	sandboxes, _ := s.claimer.Nodes.List(ctx, alloc.NodeID) // if this fails, the next step asks again
	return slices.ContainsFunc(sandboxes, func(s nodeapi.Sandbox) bool {
		return s.AllocID == alloc.ID && cluster.StageOf(s.State) > cluster.StageWarm
	})
}

// seekRoom is the step for a job that Nomad did not place. Before it says that there is no
// capacity, it rules out every way in which a sandbox could be had after all.
func (s *search) seekRoom(ctx context.Context, eval *nomad.Evaluation) (*Claimed, error) {
	view, err := s.claimer.Pools.Overview.Get(ctx)
	if err != nil {
		return nil, err
	}
	switch own := view.Slots[s.job]; {
	case own == nil:
		s.job = cluster.JobID{}
		return nil, nil
	case own.AllocID != "":
		return nil, nil
	}
	nodes := slices.DeleteFunc(nodesWith(view, s.pool.Kind), func(id string) bool { return s.claimer.Nodes.Hosts.Cached()[id].Closed })
	if claimed, err := s.claimAny(ctx, nodes, false); claimed != nil || err != nil {
		return claimed, err
	}

	var obstacle *nomad.AllocationMetric
	for _, metric := range eval.FailedTGAllocs {
		obstacle = metric
	}
	switch {
	case time.Since(s.since) > pool.RoomPatience:
		return nil, s.noRoom(obstacle)
	case obstacle != nil && obstacle.NodesExhausted == 0: // no node would do, however empty
		return nil, s.noRoom(obstacle)
	case unsettled(view, s.pool.Kind):
		return nil, wait.For(ctx, wait.Glance)
	case obstacle == nil || lacksAny(view, s.occupants): // the scheduler lost a race, or room was freed since
		return nil, s.reevaluate(ctx, view)
	}
	cleared, err := s.clearRoom(ctx, view)
	if err != nil || cleared {
		return nil, err
	}
	return nil, s.noRoom(obstacle)
}

func (s *search) reevaluate(ctx context.Context, view *pool.Overview) error {
	if err := wait.For(ctx, wait.Glance); err != nil {
		return err
	}
	evalID, _, err := s.claimer.Nomad.Jobs().ForceEvaluate(s.job.Name, nomadcall.Write(ctx, s.job.Tenant))
	if err != nil {
		return nomadcall.Failure(err, "evaluate "+s.job.Name)
	}
	s.evalID, s.occupants = evalID, view.Allocs
	return nil
}

// nodesWith returns the nodes that have a slot of a kind to give.
func nodesWith(view *pool.Overview, k pool.Kind) []string {
	nodes := map[string]bool{}
	for _, sl := range view.Slots {
		if sl.Kind == k && sl.Claimable() {
			nodes[sl.NodeID] = true
		}
	}
	return slices.Sorted(maps.Keys(nodes))
}

// unsettled reports whether a slot is about to appear or room about to be freed. A claimable slot of kind k counts too:
// seekRoom has just failed to claim it, so another create took it and the overview is out of date.
func unsettled(view *pool.Overview, k pool.Kind) bool {
	for _, sl := range view.Slots {
		if sl.Stage == cluster.StageStarting || sl.Stage == cluster.StageEnding || (sl.Kind == k && (sl.Claimable() || sl.Stage == cluster.StageSilent)) {
			return true
		}
	}
	for _, alloc := range view.Allocs {
		if alloc.DesiredStatus != nomad.AllocDesiredStatusRun && view.Inventory.Answered[alloc.NodeID] {
			return true
		}
	}
	return false
}

func lacksAny(view *pool.Overview, allocs cluster.Allocs) bool {
	for id := range allocs {
		if view.Allocs[id] == nil {
			return true
		}
	}
	return false
}

// noRoom names full disks, since Nomad says only that such a node lacks the driver.
func (s *search) noRoom(obstacle *nomad.AllocationMetric) error {
	err, full := noCapacity(s.pool, obstacle), 0
	for _, host := range s.claimer.Nodes.Hosts.Cached() {
		if host.Up && host.Full {
			full++
		}
	}
	if full == 0 {
		return err
	}
	return fault.New(fault.NoCapacity, "%v; the disk is full on %d of the nodes, which `yurt node list` names", err, full)
}

func noCapacity(p *pool.Pool, obstacle *nomad.AllocationMetric) error {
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
func (s *search) leave(ctx context.Context, claimed *Claimed) {
	if s.job == (cluster.JobID{}) || (claimed != nil && claimed.JobID == s.job.Name) {
		return
	}
	ctx, cancel := nomadcall.Detach(ctx)
	if claimed != nil {
		// The search took a slot that a create or the leader had made. Its own slot, if placed, stays as the replacement.
		if alloc, err := s.claimer.Jobs.AllocOf(ctx, s.job); err != nil || alloc != nil {
			cancel()
			return
		}
	}
	err := s.claimer.Pools.Withdraw(ctx, s.job)
	// The node may not have heard of the slot yet, or of the end of this search's claim on it.
	// What is still there after a few more tries is the leader's to remove.
	s.claimer.withdrawals.Go(func() {
		defer cancel()
		for tries := 0; err != nil && tries < 10 && wait.For(ctx, 3*wait.Glance) == nil; tries++ {
			err = s.claimer.Pools.Withdraw(ctx, s.job)
		}
	})
}
