package claim

import (
	"context"
	"slices"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/control/pool"
	"github.com/yurt-sandbox/yurt/internal/control/quota"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/spec"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

// Reservation is a warm slot that waits for one sandbox.
type Reservation struct {
	pool *pool.Pool
	cluster.VM
}

// Reserve has a slot made for a running sandbox, and waits until that is warm. The leader removes it if it is not used.
func (c *Claimer) Reserve(ctx context.Context, r lifecycle.Record, revision string) (*Reservation, error) {
	o := Order{Tenant: r.Tenant, Home: r.Pool, Shape: spec.Shape{Template: r.Template, VCPUs: r.VCPUs, MemoryMiB: r.MemoryMiB, DiskMiB: r.DiskMiB}, From: &nodeapi.Origin{}, Grant: quota.Unlimited()}
	p, err := c.Choose(ctx, o, false)
	if err == nil {
		p, err = c.pinFor(ctx, p, o)
	}
	if err != nil {
		return nil, err
	}
	hosts := c.Nodes.Hosts.Cached()
	capable, err := cluster.CapableNodes(hosts, hosts[r.NodeID].Platform)
	if err != nil {
		return nil, err
	}
	if preferred := cluster.PreferredNodes(hosts, capable, hosts[r.NodeID].Kernel); preferred != nil {
		if room, err := c.awaitRoom(ctx, p.Pin(preferred), o, revision); err == nil || ctx.Err() != nil {
			return room, err
		}
	}
	if capable != nil {
		p = p.Pin(capable)
	}
	return c.awaitRoom(ctx, p, o, revision)
}

func (c *Claimer) awaitRoom(ctx context.Context, p *pool.Pool, o Order, revision string) (*Reservation, error) {
	p = new(*p)
	p.Revision, p.Custom = revision, true

	s := &search{claimer: c, pool: p, order: o}
	for {
		if room, err := s.stepToRoom(ctx); err != nil {
			s.leave(ctx, nil)
			return nil, err
		} else if room != nil {
			return room, nil
		}
	}
}

// stepToRoom is step for a slot that is not to be claimed yet.
func (s *search) stepToRoom(ctx context.Context) (*Reservation, error) {
	switch eval, alloc, err := s.place(ctx); {
	case err != nil:
		return nil, err
	case alloc == nil:
		_, err := s.seekRoom(ctx, eval)
		return nil, err
	case alloc.ClientStatus == nomad.AllocClientStatusFailed:
		return nil, pool.StartFailed(s.pool, cluster.FailureOf(alloc))
	case cluster.AllocEnded(alloc) || alloc.DesiredStatus != nomad.AllocDesiredStatusRun:
		s.job = cluster.JobID{}
		return nil, nil
	default:
		return s.lookAtRoom(ctx, alloc)
	}
}

func (s *search) lookAtRoom(ctx context.Context, alloc *nomad.AllocationListStub) (*Reservation, error) {
	asking, cancel := context.WithTimeout(ctx, cluster.AnswerTimeout)
	defer cancel()
	slots, err := s.claimer.Nodes.List(asking, alloc.NodeID)
	switch i := slices.IndexFunc(slots, func(vm nodeapi.Sandbox) bool { return vm.AllocID == alloc.ID }); {
	case i >= 0 && slots[i].State == nodeapi.Warm:
		return &Reservation{s.pool, cluster.VM{Sandbox: slots[i], NodeID: alloc.NodeID}}, nil
	case i < 0 && time.Since(s.since) > cluster.StartTimeout:
		return nil, fault.Wrap(err, fault.Unavailable, "node %s did not start a slot within %s", alloc.NodeName, cluster.StartTimeout)
	}
	return nil, wait.For(ctx, 2*wait.Glance)
}

// claimReserved claims the order's reserved slot. It returns nil and no error if there is none, or the slot has gone.
func (s *search) claimReserved(ctx context.Context) (*Claimed, error) {
	room := s.order.Reserved
	if room == nil || s.claimer.Nodes.Hosts.Cached()[room.NodeID].Closed {
		return nil, nil
	}
	return (&search{claimer: s.claimer, pool: room.pool, order: s.order}).claimAny(ctx, []string{room.NodeID}, false)
}
