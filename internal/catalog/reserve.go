package catalog

import (
	"context"
	"slices"
	"strings"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/node"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

// reservedPrefix begins the revision of a slot that is kept for one move. No other claim asks for that revision.
const reservedPrefix = "move-"

// reservation is a warm slot that waits for one sandbox.
type reservation struct {
	pool *pool
	hosted
}

func (s *slot) reserved() bool { return strings.HasPrefix(s.revision, reservedPrefix) }

// findRoom has a slot made for a running sandbox, and waits until that is warm. The keeper removes it if it is not used.
func (c *Catalog) findRoom(ctx context.Context, r Record, revision string) (*reservation, error) {
	o := Order{Tenant: r.Tenant, Home: r.Pool, Shape: Shape{r.Template, r.VCPUs, r.MemoryMiB, r.DiskMiB}, From: &node.Origin{}}
	p, err := c.choose(ctx, o, false)
	if err == nil {
		p, err = c.pinFor(ctx, p, o)
	}
	if err != nil {
		return nil, err
	}
	hosts := c.hosts.cached()
	capable, err := capableNodes(hosts, hosts[r.NodeID].platform)
	if err != nil {
		return nil, err
	}
	if preferred := preferredNodes(hosts, capable, hosts[r.NodeID].kernel); preferred != nil {
		if room, err := c.awaitRoom(ctx, p.pin(preferred), o, revision); err == nil || ctx.Err() != nil {
			return room, err
		}
	}
	if capable != nil {
		p = p.pin(capable)
	}
	return c.awaitRoom(ctx, p, o, revision)
}

func (c *Catalog) awaitRoom(ctx context.Context, p *pool, o Order, revision string) (*reservation, error) {
	p = new(*p)
	p.revision, p.custom = revision, true

	h := &hunt{Catalog: c, pool: p, order: o}
	for {
		if room, err := h.stepToRoom(ctx); err != nil {
			h.leave(ctx, nil)
			return nil, err
		} else if room != nil {
			return room, nil
		}
	}
}

// stepToRoom is step for a slot that is not to be claimed yet.
func (h *hunt) stepToRoom(ctx context.Context) (*reservation, error) {
	switch eval, alloc, err := h.place(ctx); {
	case err != nil:
		return nil, err
	case alloc == nil:
		_, err := h.seekRoom(ctx, eval)
		return nil, err
	case alloc.ClientStatus == nomad.AllocClientStatusFailed:
		return nil, startFailed(h.pool, failureOf(alloc))
	case ended(alloc) || alloc.DesiredStatus != nomad.AllocDesiredStatusRun:
		h.job = jobID{}
		return nil, nil
	default:
		return h.lookAtRoom(ctx, alloc)
	}
}

func (h *hunt) lookAtRoom(ctx context.Context, alloc *nomad.AllocationListStub) (*reservation, error) {
	var slots []node.Sandbox
	n, err := h.Node(ctx, alloc.NodeID)
	if err == nil {
		asking, cancel := context.WithTimeout(ctx, answerWithin)
		defer cancel()
		slots, err = n.List(asking)
	}
	switch i := slices.IndexFunc(slots, func(s node.Sandbox) bool { return s.AllocID == alloc.ID }); {
	case i >= 0 && slots[i].State == node.Warm:
		return &reservation{h.pool, hosted{slots[i], alloc.NodeID}}, nil
	case i < 0 && time.Since(h.since) > startPatience:
		return nil, fault.Wrap(err, fault.Unavailable, "node %s did not start a slot within %s", alloc.NodeName, startPatience)
	}
	return nil, wait.For(ctx, 2*glance)
}

// claimReserved returns nil and no error if the order has no reservation, or that has gone.
func (h *hunt) claimReserved(ctx context.Context) (*Claimed, error) {
	room := h.order.room
	if room == nil || h.hosts.cached()[room.nodeID].closed {
		return nil, nil
	}
	return (&hunt{Catalog: h.Catalog, pool: room.pool, order: h.order}).claimAny(ctx, []string{room.nodeID}, false)
}

// sendAhead has the reserved node fetch a snapshot of the sandbox while that still runs. So the node is
// known to be able to load it, and the pause holds only what changes meanwhile.
func (c *Catalog) sendAhead(ctx context.Context, r Record, room *reservation) error {
	if room.DataKey != "" {
		if same, err := c.store.Shelf(r.Tenant).HasKey(ctx, room.DataKey); err != nil {
			return err
		} else if !same {
			return errUnshared(room.nodeID)
		}
	}
	source, err := c.Node(ctx, r.NodeID)
	if err != nil {
		return err
	}
	target, err := c.Node(ctx, room.nodeID)
	if err != nil {
		return err
	}
	info, err := source.Snapshot(ctx, node.SnapshotRequest{ID: r.ID, Kind: snapshot.Checkpoint})
	if err != nil {
		return err
	}
	err = target.Readable(ctx, node.Readable{Tenant: r.Tenant, Snapshot: info.ID})
	if fault.CodeOf(err) == fault.SnapshotNotFound {
		return errUnshared(room.nodeID)
	}
	return err
}

// checkShared fails unless the sandbox's node writes to the API's store.
func (c *Catalog) checkShared(ctx context.Context, r Record) error {
	switch {
	case c.store == nil:
		return fault.New(fault.Unsupported, "sandboxes cannot move, because the API has no snapshot store; %s", shareAStore)
	case r.DataKey == "":
		return fault.New(fault.Unsupported, "sandboxes of pool %q cannot move, because they cannot take snapshots; "+
			"give the plugin its vault block, and the pool the yurt_snapshots identity of jobs/pool.nomad.hcl", r.Pool)
	}
	same, err := c.store.Shelf(r.Tenant).HasKey(ctx, r.DataKey)
	if same || err != nil {
		return err
	}
	return errUnshared(r.NodeID)
}

const shareAStore = "give `yurt api --store` and every plugin's snapshots.store the same s3:// URL or shared directory"

func errUnshared(nodeID string) error {
	return fault.New(fault.Unsupported, "sandboxes cannot move, because node %.8s does not share the API's snapshot store; %s", nodeID, shareAStore)
}
