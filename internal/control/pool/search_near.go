package pool

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

// claimAmong starts a snapshot on one of the preferred nodes, even if that takes a new slot.
// It returns nil and no error if they have no room.
func (h *search) claimAmong(ctx context.Context, preferred []string) (*Claimed, error) {
	claimed, err := h.claimNear(ctx, preferred)
	if claimed == nil && err == nil {
		claimed, err = h.claimAny(ctx, h.likelyAmong(preferred), true)
	}
	// A warm slot that turns out to be broken is no reason to fail.
	if code := fault.CodeOf(err); claimed != nil || (err != nil && code != fault.StartFailed && code != fault.Internal) {
		return claimed, err
	}
	there := h.pool.placed(func(job *nomad.Job) {
		job.Constrain(nomad.NewConstraint(NodeIDAttribute, nomad.ConstraintSetContainsAny, strings.Join(preferred, ",")))
	})
	return h.claimNew(ctx, there, fmt.Sprintf("pool %q had no warm sandbox on a node with the snapshot's kernel or a newer one", h.pool.PoolName))
}

const (
	// cachedFor is how long a node is trusted to have a snapshot's data, after it last used that.
	cachedFor = time.Hour
	// maxLoaded bounds what a replica remembers of where snapshots were started.
	maxLoaded = 10_000
)

// loads remembers where this replica last started each snapshot, for snapshots whose own sandbox has gone.
type loads struct {
	mu   sync.Mutex
	last map[string]lastLoad
}

type lastLoad struct {
	nodeID string
	at     time.Time
}

func (l *loads) Note(snapshotID, nodeID string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.last == nil || len(l.last) >= maxLoaded {
		l.last = map[string]lastLoad{}
	}
	l.last[snapshotID] = lastLoad{nodeID, time.Now()}
}

func (l *loads) of(snapshotID string) lastLoad {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.last[snapshotID]
}

// nodeWithData returns an open node that has had the data of the order's snapshot, and when it last used that.
func (h *search) nodeWithData() lastLoad {
	if h.order.From == nil {
		return lastLoad{}
	}
	r := h.claimer.Records.Newest(lifecycle.Record{Tenant: h.order.Tenant, ID: snapshot.SandboxOf(h.order.From.Snapshot)})
	own := lastLoad{r.NodeID, time.Now()}
	if r.State() != lifecycle.Running {
		own.at = r.Pause.Time
	}
	var best lastLoad
	for _, l := range []lastLoad{own, h.claimer.Loads.of(h.order.From.Snapshot)} {
		if silent := h.claimer.Nodes.Silent(l.nodeID); !silent && h.claimer.Nodes.Hosts.Cached()[l.nodeID].Open() && l.at.After(best.at) {
			best = l
		}
	}
	return best
}

// claimNear starts a snapshot on the node that has its data cached. Making a slot there is quicker than fetching
// the data elsewhere, so while that node has room, a new slot there beats a warm slot on another node.
// It returns nil and no error if the search is to go on in the usual way.
func (h *search) claimNear(ctx context.Context, capable []string) (*Claimed, error) {
	near := h.nodeWithData()
	if near.nodeID == "" || cluster.CountOpen(h.claimer.Nodes.Hosts.Cached()) < 2 || (capable != nil && !slices.Contains(capable, near.nodeID)) {
		return nil, nil
	}
	claimed, err := h.claimAt(ctx, near.nodeID, true, 0)
	if claimed != nil || err != nil || time.Since(near.at) > cachedFor {
		return claimed, passOver(err)
	}
	return h.claimNew(ctx, h.pool.on(near.nodeID), fmt.Sprintf("pool %q had no warm sandbox on the node that has the snapshot's data", h.pool.PoolName))
}

// claimNew claims a new slot of a pool that is held to some nodes. It returns nil and no error if they have no room.
func (h *search) claimNew(ctx context.Context, placed *Pool, coldReason string) (*Claimed, error) {
	there := &search{claimer: h.claimer, pool: placed, order: h.order}
	claimed, err := there.claimIfPlaced(ctx)
	there.leave(ctx, claimed)
	if claimed == nil {
		return nil, passOver(err)
	}
	if err := there.confirm(ctx, claimed); err != nil {
		h.claimer.Nodes.Discard(ctx, claimed.NodeID, claimed.ID)
		return nil, err
	}
	claimed.ColdReason = coldReason
	return claimed, nil
}

// claimIfPlaced makes a slot and claims it, and waits neither for room nor for a node that does not answer.
func (h *search) claimIfPlaced(ctx context.Context) (*Claimed, error) {
	if err := h.submit(ctx); err != nil {
		return nil, err
	}
	if _, err := h.claimer.Jobs.AwaitEvaluation(ctx, h.job.Tenant, h.evalID, h.since); err != nil {
		return nil, err
	}
	for h.job != (cluster.JobID{}) {
		alloc, err := h.claimer.Jobs.AllocOf(ctx, h.job)
		if alloc == nil || !h.claimer.Nodes.Hosts.Cached()[alloc.NodeID].Open() {
			return nil, err
		}
		if claimed, err := h.followPlaced(ctx, alloc); claimed != nil || err != nil {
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
func (h *search) claimPreferred(ctx context.Context, capable []string) (*Claimed, error) {
	if claimed, err := h.claimReserved(ctx); claimed != nil || err != nil {
		return claimed, err
	}
	if preferred := cluster.PreferredNodes(h.claimer.Nodes.Hosts.Cached(), capable, h.order.HostKernel); preferred != nil && h.order.Platform != cluster.DiskPlatform {
		if claimed, err := h.claimAmong(ctx, preferred); claimed != nil || err != nil {
			return claimed, err
		}
	}
	if h.order.Reserved != nil { // a move: the node with the data is the one that the sandbox is leaving
		return nil, nil
	}
	return h.claimNear(ctx, capable)
}
