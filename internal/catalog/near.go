package catalog

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

const (
	// cachedFor is how long a node is trusted to have a snapshot's data, after it last used that.
	cachedFor = time.Hour
	// maxLoaded bounds what a replica remembers of where snapshots were started.
	maxLoaded = 10_000
)

// loads remembers where this replica last started each snapshot, for those whose own sandbox has gone.
type loads struct {
	mu   sync.Mutex
	last map[string]lastLoad
}

type lastLoad struct {
	nodeID string
	at     time.Time
}

func (l *loads) note(snapshotID, nodeID string) {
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

// holder returns an open node that has had the data of the order's snapshot, and when it last used that.
func (h *hunt) holder() lastLoad {
	if h.order.From == nil {
		return lastLoad{}
	}
	r := h.recall(Record{Tenant: h.order.Tenant, ID: snapshot.SandboxOf(h.order.From.Snapshot)})
	own := lastLoad{r.NodeID, time.Now()}
	if r.State != Running {
		own.at = r.Pause.Time
	}
	var best lastLoad
	for _, l := range []lastLoad{own, h.loads.of(h.order.From.Snapshot)} {
		if _, silent := h.silent.Load(l.nodeID); !silent && h.hosts.cached()[l.nodeID].open() && l.at.After(best.at) {
			best = l
		}
	}
	return best
}

// claimNear starts a snapshot on the node that has its data. A slot there is made sooner than the
// data is fetched elsewhere, so it does not take another node's warm one while this node has room.
// It returns nil and no error if the hunt is to go on in the usual way.
func (h *hunt) claimNear(ctx context.Context, capable []string) (*Claimed, error) {
	near := h.holder()
	if near.nodeID == "" || countOpen(h.hosts.cached()) < 2 || (capable != nil && !slices.Contains(capable, near.nodeID)) {
		return nil, nil
	}
	claimed, err := h.claimAt(ctx, near.nodeID, true, 0)
	if claimed != nil || err != nil || time.Since(near.at) > cachedFor {
		return claimed, passOver(err)
	}
	return h.claimNew(ctx, h.pool.on(near.nodeID), fmt.Sprintf("pool %q had no warm sandbox on the node that has the snapshot's data", h.pool.pool))
}

// claimNew claims a new slot of a pool that is held to some nodes. It returns nil and no error if they have no room.
func (h *hunt) claimNew(ctx context.Context, placed *pool, coldReason string) (*Claimed, error) {
	there := &hunt{Catalog: h.Catalog, pool: placed, order: h.order}
	claimed, err := there.claimIfPlaced(ctx)
	there.leave(ctx, claimed)
	if claimed == nil {
		return nil, passOver(err)
	}
	if err := there.confirm(ctx, claimed); err != nil {
		h.Discard(ctx, claimed.NodeID, claimed.ID)
		return nil, err
	}
	claimed.ColdReason = coldReason
	return claimed, nil
}

// claimIfPlaced makes a slot and claims it, and waits neither for room nor for a node that does not answer.
func (h *hunt) claimIfPlaced(ctx context.Context) (*Claimed, error) {
	if err := h.submit(ctx); err != nil {
		return nil, err
	}
	if _, err := h.awaitEvaluation(ctx); err != nil {
		return nil, err
	}
	for h.job != (jobID{}) {
		alloc, err := h.allocOf(ctx, h.job)
		if alloc == nil || !h.hosts.cached()[alloc.NodeID].open() {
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
	if unreachable(err) || fault.CodeOf(err) == fault.NoCapacity {
		return nil
	}
	return err
}

// claimPreferred tries the places that are better for the order than any warm slot, if there are any.
func (h *hunt) claimPreferred(ctx context.Context, capable []string) (*Claimed, error) {
	if claimed, err := h.claimReserved(ctx); claimed != nil || err != nil {
		return claimed, err
	}
	if preferred := preferredNodes(h.hosts.cached(), capable, h.order.HostKernel); preferred != nil && h.order.Platform != DiskPlatform {
		if claimed, err := h.claimAmong(ctx, preferred); claimed != nil || err != nil {
			return claimed, err
		}
	}
	if h.order.room != nil { // the node that has its data is the one that it is leaving
		return nil, nil
	}
	return h.claimNear(ctx, capable)
}
