package claim

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/control/pool"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

// claimAmong starts a snapshot on one of the preferred nodes, even if that takes a new slot.
// It returns nil and no error if they have no room.
func (s *search) claimAmong(ctx context.Context, preferred []string) (*Claimed, error) {
	claimed, err := s.claimNear(ctx, preferred)
	if claimed == nil && err == nil {
		claimed, err = s.claimAny(ctx, s.likelyAmong(preferred), true)
	}
	// A warm slot that turns out to be broken is no reason to fail.
	if code := fault.CodeOf(err); claimed != nil || (err != nil && code != fault.StartFailed && code != fault.Internal) {
		return claimed, err
	}
	return s.claimNew(ctx, s.pool.Among(preferred), fmt.Sprintf("pool %q had no warm sandbox on a node with the snapshot's kernel or a newer one", s.pool.PoolName))
}

const (
	// cachedFor is how long a node is trusted to have a snapshot's data, after it last used that.
	cachedFor = time.Hour
	// maxLoaded bounds what a replica remembers of where snapshots were started.
	maxLoaded = 10_000
)

// lastLoad is where and when a node last used a snapshot's data.
type lastLoad struct {
	nodeID string
	at     time.Time
}

// nodeWithData returns an open node that has had the data of the order's snapshot, and when it last used that.
func (s *search) nodeWithData() lastLoad {
	if s.order.From == nil {
		return lastLoad{}
	}
	r := s.claimer.Records.Newest(lifecycle.Record{Tenant: s.order.Tenant, ID: snapshot.SandboxOf(s.order.From.Snapshot)})
	own := lastLoad{r.NodeID, time.Now()}
	if r.State() != lifecycle.Running {
		own.at = r.Pause.Time
	}
	var best lastLoad
	loaded, _ := s.claimer.loads.Get(s.order.From.Snapshot)
	for _, l := range []lastLoad{own, loaded} {
		if !s.claimer.Nodes.Silent(l.nodeID) && s.claimer.Nodes.Hosts.Cached()[l.nodeID].Open() && l.at.After(best.at) {
			best = l
		}
	}
	return best
}

// claimNear starts a snapshot on the node that has its data cached. Making a slot there is quicker than fetching
// the data elsewhere, so while that node has room, a new slot there beats a warm slot on another node.
// It returns nil and no error if the search is to go on in the usual way.
func (s *search) claimNear(ctx context.Context, capable []string) (*Claimed, error) {
	near := s.nodeWithData()
	if near.nodeID == "" || cluster.CountOpen(s.claimer.Nodes.Hosts.Cached()) < 2 || (capable != nil && !slices.Contains(capable, near.nodeID)) {
		return nil, nil
	}
	claimed, err := s.claimAt(ctx, near.nodeID, true, 0)
	if claimed != nil || err != nil || time.Since(near.at) > cachedFor {
		return claimed, passOver(err)
	}
	return s.claimNew(ctx, s.pool.On(near.nodeID), fmt.Sprintf("pool %q had no warm sandbox on the node that has the snapshot's data", s.pool.PoolName))
}

// claimNew claims a new slot of a pool that is constrained to some nodes. It returns nil and no error if they have no room.
func (s *search) claimNew(ctx context.Context, placed *pool.Pool, coldReason string) (*Claimed, error) {
	there := &search{claimer: s.claimer, pool: placed, order: s.order}
	claimed, err := there.claimIfPlaced(ctx)
	there.leave(ctx, claimed)
	if claimed == nil {
		return nil, passOver(err)
	}
	if err := there.confirm(ctx, claimed); err != nil {
		s.claimer.giveBack(ctx, s.order, claimed.NodeID, claimed.ID)
		return nil, err
	}
	claimed.ColdReason = coldReason
	return claimed, nil
}

// claimIfPlaced makes a slot and claims it, and waits neither for room nor for a node that does not answer.
func (s *search) claimIfPlaced(ctx context.Context) (*Claimed, error) {
	if err := s.submit(ctx); err != nil {
		return nil, err
	}
	if _, err := s.claimer.Jobs.AwaitEvaluation(ctx, s.job.Tenant, s.evalID, s.since); err != nil {
		return nil, err
	}
	for s.job != (cluster.JobID{}) {
		alloc, err := s.claimer.Jobs.AllocOf(ctx, s.job)
		if alloc == nil || !s.claimer.Nodes.Hosts.Cached()[alloc.NodeID].Open() {
			return nil, err
		}
		if claimed, err := s.followPlaced(ctx, alloc); claimed != nil || err != nil {
			return claimed, err
		}
	}
	return nil, nil
}

// passOver drops the error of a node that did not answer, or whose disk is full.
func passOver(err error) error {
	if cluster.Unreachable(err) || fault.CodeOf(err) == fault.NoCapacity {
		return nil
	}
	return err
}

// claimPreferred tries the places that are better for the order than any warm slot, if there are any.
func (s *search) claimPreferred(ctx context.Context, capable []string) (*Claimed, error) {
	if claimed, err := s.claimReserved(ctx); claimed != nil || err != nil {
		return claimed, err
	}
	if preferred := cluster.PreferredNodes(s.claimer.Nodes.Hosts.Cached(), capable, s.order.HostKernel); preferred != nil {
		if claimed, err := s.claimAmong(ctx, preferred); claimed != nil || err != nil {
			return claimed, err
		}
	}
	if s.order.Reserved != nil { // a move: the node with the data is the one that the sandbox is leaving
		return nil, nil
	}
	return s.claimNear(ctx, capable)
}

// NoteLoad remembers that a node has started a snapshot, and so has its data.
func (c *Claimer) NoteLoad(snapshotID, nodeID string) {
	c.loads.Add(snapshotID, lastLoad{nodeID, time.Now()})
}
