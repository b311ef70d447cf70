// Package pause ends a sandbox's VM at a snapshot, and starts the next one: pause, resume, rewind and move.
//
// No two VMs of one sandbox may run at once, whichever replica dies at whichever step. So every start goes the same way:
//
//  1. Take the lock in the record, by check-and-set (withStart).
//  2. Write the next generation and the chosen node into the record, and into the store (start.issue).
//  3. Ask that node for a VM of that generation (start.claim).
//  4. Write the VM into the record, which gives up the lock.
//
// Whoever finds a lock whose holder is silent asks the node of step 2 what came of it (Controller.Settle).
// docs/internals/snapshot-records.md has the whole protocol.
package pause

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/yurt-sandbox/yurt/internal/control/claim"
	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/control/nomadvar"
	"github.com/yurt-sandbox/yurt/internal/control/pool"
	"github.com/yurt-sandbox/yurt/internal/control/records"
	"github.com/yurt-sandbox/yurt/internal/control/tracker"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/telemetry"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

// Controller pauses sandboxes and starts them again. It checks no caller's rights. It is safe for concurrent use.
type Controller struct {
	Records *records.Mirror
	Tracker *tracker.Tracker
	Nodes   *cluster.Nodes
	Pools   *pool.Pools
	Claimer *claim.Claimer
	Store   *snapshot.Store
	Log     *slog.Logger
	// Lease is how long the holder of a start may show no sign of life, before another replica settles it.
	Lease time.Duration
}

// steady waits until a pool's sandbox is neither pausing nor starting, and describes it. live is nil if it is paused.
func (c *Controller) steady(ctx context.Context, r lifecycle.Record) (_ lifecycle.Record, live *nodeapi.Sandbox, err error) {
	if _, err := c.Store.TenantRepository(r.Tenant); err != nil {
		return r, nil, err
	}
	if r.Pool == "" {
		return r, nil, fault.New(fault.Conflict, "the life of sandbox %s belongs to job %q, so it cannot be paused or rewound; fork it, and use the fork", r.ID, r.JobID)
	}
	for {
		if r, err = c.Settled(ctx, r.Tenant, r.ID); err != nil {
			return r, nil, err
		}
		r, live, err = c.Tracker.Describe(ctx, r)
		if live != nil {
			_, err = c.FollowLaterCopy(ctx, r, cluster.VM{Sandbox: *live, NodeID: r.NodeID})
		}
		if err != nil || (!r.Starting() && (live == nil || (live.State == nodeapi.Running && live.Generation == r.Generation))) {
			return r, live, err
		}
		if err := wait.For(ctx, wait.Glance/4); err != nil {
			return r, nil, err
		}
	}
}

func (c *Controller) pause(ctx context.Context, r lifecycle.Record, request nodeapi.PauseRequest) (_ lifecycle.Record, changed bool, err error) {
	if err := c.Tracker.CheckStore(ctx, r); err != nil {
		return r, false, err
	}
	request.ID = r.ID
	r, pause, err := tracker.Call(ctx, c.Tracker, r, func(n nodeapi.Node) (lifecycle.Pause, error) {
		return n.Pause(ctx, request)
	})
	if fault.CodeOf(err) == fault.SandboxPaused && r.State() == lifecycle.Paused {
		return r, false, nil
	} else if err != nil {
		return r, false, err
	}
	c.awaitMark(ctx, r)
	if _, err := c.Tracker.NotePause(ctx, r, pause); fault.CodeOf(err) == fault.SandboxNotFound {
		return r, false, err
	}
	r, _ = r.Apply(lifecycle.NotePause{Pause: pause}, time.Now()) // refused if the record is already past this pause
	return r, true, nil
}

// awaitMark waits briefly for the node to store the mark of the pause, which the node does after it has answered. Otherwise a
// resume could end the old VM before the mark is stored, and other replicas would find neither VM nor mark.
func (c *Controller) awaitMark(ctx context.Context, r lifecycle.Record) {
	ctx, end := telemetry.Phase(ctx, "await_mark")
	defer end(nil)
	ctx, cancel := context.WithTimeout(ctx, nomadcall.Timeout)
	defer cancel()
	for pauses := wait.Backoff(time.Millisecond, wait.Glance); wait.For(ctx, pauses.NextBackOff()) == nil; {
		if _, marked, _ := c.Tracker.PauseOf(ctx, r); marked {
			return
		}
	}
}

// Pause saves a sandbox and ends its allocation. It reports false if the sandbox was paused already. A sandbox that a move has
// paused is about to be resumed, so Pause calls that move off, or pauses again once the move is over.
func (c *Controller) Pause(ctx context.Context, r lifecycle.Record) (_ lifecycle.Record, changed bool, err error) {
	return c.keepPaused(ctx, r, false)
}

// PauseDiskOnly is Pause, but stores no memory, so the next resume is a boot.
func (c *Controller) PauseDiskOnly(ctx context.Context, r lifecycle.Record) (_ lifecycle.Record, changed bool, err error) {
	return c.keepPaused(ctx, r, true)
}

func (c *Controller) keepPaused(ctx context.Context, r lifecycle.Record, diskOnly bool) (_ lifecycle.Record, changed bool, err error) {
	ctx = tracker.WithoutWaiting(ctx)
	for {
		var live *nodeapi.Sandbox
		switch r, live, err = c.steady(ctx, r); {
		case err != nil || (live == nil && !r.Moving()):
			return r, changed, err
		case live == nil && diskOnly && !r.Pause.DiskOnly: // only a guest that runs can flush
			if err := c.FinishMove(ctx, r); err != nil && !errors.Is(err, nomadvar.ErrChanged) && !errors.Is(err, lifecycle.ErrStartLost) {
				return r, false, err
			}
			changed = false
		case live == nil:
			if r, err = c.CallOffMove(ctx, r); !errors.Is(err, nomadvar.ErrChanged) {
				return r, true, err
			}
		default:
			moved := r.Moved.At
			r, changed, err = c.pause(ctx, r, nodeapi.PauseRequest{Kind: snapshot.Pause, DiskOnly: diskOnly})
			changed = changed && r.Pause.DiskOnly == diskOnly // or it has joined another pause, which came first
			if now := c.Records.Newest(r); err != nil || (!now.Moving() && now.Moved.At.Equal(moved)) {
				return r, changed, err
			}
		}
	}
}

// ForceEnd ends a sandbox whose node is down, and stops its job.
func (c *Controller) ForceEnd(ctx context.Context, r lifecycle.Record, why lifecycle.ForceEnd) error {
	if _, err := c.Records.Apply(ctx, r.Tenant, r.ID, why); errors.Is(err, nomadvar.ErrChanged) {
		return fault.New(fault.Unavailable, "sandbox %s has just come back; try again", r.ID)
	} else if err != nil {
		return err
	}
	return c.Pools.Purge(ctx, cluster.JobID{Tenant: r.Tenant, Name: r.JobID})
}
