package catalog

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/node"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

const (
	// startPatience is how long Nomad may take to place a slot, and a node to hear of it.
	// Building and restoring its VM comes after that, and takes as long as it takes.
	startPatience = 2 * time.Minute
	// roomPatience is how long a full cluster is watched for room that is on its way.
	roomPatience = 45 * time.Second
	// glance is the pause between two looks at something that is about to happen.
	glance = 100 * time.Millisecond
)

// step moves a hunt on that found no slot at hand. It returns nil and no error to be called again.
func (h *hunt) step(ctx context.Context) (*Claimed, error) {
	switch eval, alloc, err := h.place(ctx); {
	case err != nil:
		return nil, err
	case alloc != nil:
		return h.followPlaced(ctx, alloc)
	default:
		return h.seekRoom(ctx, eval)
	}
}

// place makes the hunt's job if it has none, and returns the scheduler's word on it. The allocation is nil if it found no room.
func (h *hunt) place(ctx context.Context) (*nomad.Evaluation, *nomad.AllocationListStub, error) {
	if h.job == (jobID{}) {
		if err := h.submit(ctx); err != nil {
			return nil, nil, err
		}
	}
	eval, err := h.awaitEvaluation(ctx)
	if err != nil {
		return nil, nil, err
	}
	alloc, err := h.allocOf(ctx, h.job)
	return eval, alloc, err
}

func (h *hunt) submit(ctx context.Context) (err error) {
	if err := ctx.Err(); err != nil {
		return err
	}
	h.occupants, h.since = h.allocs.cached(), time.Now()
	if h.job, h.evalID, err = h.makeSlot(ctx, h.pool.avoiding(unprepared(h.hosts.cached())), coldPrefix); err != nil {
		if jobs, stale := h.jobs.fresh(ctx); stale == nil && jobs.pools[jobID{h.pool.tenant, h.pool.pool}] == nil {
			return errPoolChanged
		}
	}
	return err
}

// awaitEvaluation waits until the scheduler has had its say on the hunt's job.
func (h *hunt) awaitEvaluation(ctx context.Context) (*nomad.Evaluation, error) {
	q := query(ctx, h.job.tenant)
	q.WaitTime = 5 * time.Second
	for {
		eval, meta, err := h.nomad.Evaluations().Info(h.evalID, q)
		switch {
		case err != nil:
			return nil, nomadFailure(err, "read evaluation "+h.evalID)
		case eval.Status != nomad.EvalStatusPending:
			return eval, nil
		case time.Since(h.since) > startPatience:
			return nil, fault.New(fault.Unavailable, "Nomad's scheduler did not get to the sandbox within %s", startPatience)
		}
		q.WaitIndex = meta.LastIndex
	}
}

// followPlaced claims a slot on the node where the hunt's own was placed.
func (h *hunt) followPlaced(ctx context.Context, alloc *nomad.AllocationListStub) (*Claimed, error) {
	if alloc.ClientStatus == nomad.AllocClientStatusFailed && !h.hosts.cached()[alloc.NodeID].full {
		return nil, startFailed(h.pool, failureOf(alloc))
	}
	if ended(alloc) || alloc.DesiredStatus != nomad.AllocDesiredStatusRun {
		h.job = jobID{}
		return nil, nil
	}
	claimed, err := h.claimAt(ctx, alloc.NodeID, false, 3*glance)
	switch {
	case claimed != nil || (err != nil && !unreachable(err)):
		return claimed, err
	case err == nil && h.taken(ctx, alloc):
		h.job = jobID{}
		return nil, nil
	case time.Since(h.since) > startPatience:
		return nil, fault.Wrap(err, fault.Unavailable, "node %s did not start the sandbox within %s", alloc.NodeName, startPatience)
	case err != nil:
		return nil, wait.For(ctx, 3*glance)
	}
	return nil, nil
}

// taken reports whether another create has the allocation's slot.
func (h *hunt) taken(ctx context.Context, alloc *nomad.AllocationListStub) bool {
	n, err := h.Node(ctx, alloc.NodeID)
	if err != nil {
		return false
	}
	sandboxes, _ := n.List(ctx) // if this fails, the next step asks again
	return slices.ContainsFunc(sandboxes, func(s node.Sandbox) bool {
		return s.AllocID == alloc.ID && stageOf(s.State) > stageWarm
	})
}

// seekRoom is the step for a job that Nomad did not place. Before it says that there is no
// capacity, it rules out every way in which a sandbox could be had after all.
func (h *hunt) seekRoom(ctx context.Context, eval *nomad.Evaluation) (*Claimed, error) {
	s, err := h.surveys.get(ctx)
	if err != nil {
		return nil, err
	}
	switch own := s.slots[h.job]; {
	case own == nil:
		h.job = jobID{}
		return nil, nil
	case own.allocID != "":
		return nil, nil
	}
	nodes := slices.DeleteFunc(s.nodesWith(h.pool.kind), func(id string) bool { return h.hosts.cached()[id].closed })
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
	case s.unsettled(h.pool.kind):
		return nil, wait.For(ctx, glance)
	case obstacle == nil || s.lacksAny(h.occupants): // the scheduler lost a race, or room was freed since
		return nil, h.reevaluate(ctx, s)
	}
	cleared, err := h.clearRoom(ctx, s)
	if err != nil || cleared {
		return nil, err
	}
	return nil, h.noRoom(obstacle)
}

func (h *hunt) reevaluate(ctx context.Context, s *survey) error {
	if err := wait.For(ctx, glance); err != nil {
		return err
	}
	evalID, _, err := h.nomad.Jobs().ForceEvaluate(h.job.name, write(ctx, h.job.tenant))
	if err != nil {
		return nomadFailure(err, "evaluate "+h.job.name)
	}
	h.evalID, h.occupants = evalID, s.allocs
	return nil
}

// nodesWith returns the nodes that have a slot of a kind to give.
func (s *survey) nodesWith(k kind) []string {
	nodes := map[string]bool{}
	for _, sl := range s.slots {
		if sl.kind == k && sl.claimable() {
			nodes[sl.nodeID] = true
		}
	}
	return slices.Collect(maps.Keys(nodes))
}

// unsettled reports whether a slot is about to appear or room about to be freed. It also does if
// the survey saw a slot of the kind, since whatever took that has changed the picture.
func (s *survey) unsettled(k kind) bool {
	for _, sl := range s.slots {
		if sl.stage == stageStarting || sl.stage == stageEnding || (sl.kind == k && (sl.claimable() || sl.stage == stageSilent)) {
			return true
		}
	}
	for _, alloc := range s.allocs {
		if alloc.DesiredStatus != nomad.AllocDesiredStatusRun && s.roster.answered[alloc.NodeID] {
			return true
		}
	}
	return false
}

func (s *survey) lacksAny(allocs allocSet) bool {
	for id := range allocs {
		if s.allocs[id] == nil {
			return true
		}
	}
	return false
}

// noRoom names full disks, since Nomad says only that such a node lacks the driver.
func (h *hunt) noRoom(obstacle *nomad.AllocationMetric) error {
	err, full := noCapacity(h.pool, obstacle), 0
	for _, host := range h.hosts.cached() {
		if host.up && host.full {
			full++
		}
	}
	if full == 0 {
		return err
	}
	return fault.New(fault.NoCapacity, "%v; the disk is full on %d of the nodes, which `yurt node list` names", err, full)
}

func noCapacity(p *pool, obstacle *nomad.AllocationMetric) error {
	reason := "Nomad found no place for it"
	switch {
	case obstacle == nil:
	case len(obstacle.QuotaExhausted) > 0:
		reason = "the tenant's quota is used up (" + strings.Join(obstacle.QuotaExhausted, ", ") + ")"
	case len(obstacle.DimensionExhausted) > 0:
		reason = "no node has enough " + strings.Join(slices.Sorted(maps.Keys(obstacle.DimensionExhausted)), " or ") +
			" left; destroy a sandbox, ask for a smaller one or add a node"
	case len(obstacle.ConstraintFiltered) > 0:
		reason = "no node can run it (" + listOf(slices.Collect(maps.Keys(obstacle.ConstraintFiltered))) + ")"
	case obstacle.NodesEvaluated == 0:
		reason = "no node in the pool's datacenters is ready"
	}
	return fault.New(fault.NoCapacity, "no capacity for a sandbox of %d MiB in pool %q: %s", p.shape.MemoryMiB, p.pool, reason)
}

// leave disposes of the slot that the hunt made and did not use.
func (h *hunt) leave(ctx context.Context, claimed *Claimed) {
	if h.job == (jobID{}) || (claimed != nil && claimed.JobID == h.job.name) {
		return
	}
	ctx, cancel := detach(ctx)
	if claimed != nil {
		// It took another's slot, so its own goes to that other in exchange, if it was placed.
		if alloc, err := h.allocOf(ctx, h.job); err != nil || alloc != nil {
			cancel()
			return
		}
	}
	err := h.withdraw(ctx, h.job)
	// The node may not have heard of the slot yet, or of the end of this hunt's claim on it.
	// What is still there after a few more tries is the keeper's to remove.
	h.withdrawals.Go(func() {
		defer cancel()
		for tries := 0; err != nil && tries < 10 && wait.For(ctx, 3*glance) == nil; tries++ {
			err = h.withdraw(ctx, h.job)
		}
	})
}
