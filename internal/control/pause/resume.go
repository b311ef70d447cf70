package pause

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/yurt-sandbox/yurt/internal/control/claim"
	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/control/nomadvar"
	"github.com/yurt-sandbox/yurt/internal/control/quota"
	"github.com/yurt-sandbox/yurt/internal/control/tracker"
	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/spec"
)

type Resumed struct {
	Record lifecycle.Record
	claim.Claimed
	// Started is false if it ran already, or another request resumed it.
	Started bool
}

// Resume starts a paused sandbox where it stood, for timeout or else for as long as its creator asked.
// Of racing calls one starts it, and the others wait for that. After an error it is still paused.
func (c *Controller) Resume(ctx context.Context, grant *quota.Grant, r lifecycle.Record, timeout time.Duration) (Resumed, error) {
	return c.resume(ctx, grant, r, timeout, asItStood)
}

// Wake is Resume for traffic. It leaves a sandbox paused that has crashed or has no memory, with fault.SandboxPaused.
func (c *Controller) Wake(ctx context.Context, grant *quota.Grant, r lifecycle.Record, timeout time.Duration) (Resumed, error) {
	return c.resume(ctx, grant, r, timeout, ifWakeable)
}

type resumeMode int

const (
	asItStood resumeMode = iota
	ifWakeable
	fromDisk
)

// ResumeFromDisk is Resume, but boots the sandbox's files afresh. That needs no particular VMM or processor.
func (c *Controller) ResumeFromDisk(ctx context.Context, grant *quota.Grant, r lifecycle.Record, timeout time.Duration) (Resumed, error) {
	return c.resume(ctx, grant, r, timeout, fromDisk)
}

func (c *Controller) resume(ctx context.Context, grant *quota.Grant, r lifecycle.Record, timeout time.Duration, mode resumeMode) (resumed Resumed, _ error) {
	if r.Pool == "" {
		r, live, err := tracker.Call(ctx, c.Tracker, r, func(n nodeapi.Node) (nodeapi.Sandbox, error) { return n.Get(ctx, r.ID) })
		return Resumed{Record: r, Claimed: claim.Claimed{Sandbox: live, NodeID: r.NodeID}}, err
	}
	for {
		r, live, err := c.steady(ctx, r)
		switch {
		case err != nil:
			return Resumed{}, err
		case live != nil:
			return Resumed{Record: r, Claimed: claim.Claimed{Sandbox: *live, NodeID: r.NodeID}}, nil
		case mode == ifWakeable && !r.Pause.Wakeable():
			return Resumed{Record: r}, r.ErrPaused()
		}
		err = c.withStart(ctx, grant, r, func(ctx context.Context, s *start) (err error) {
			s.fromDisk = mode == fromDisk
			resumed, err = s.claim(ctx, r, snapshot.Info{}, cmp.Or(timeout, r.Timeout))
			return err
		})
		if !errors.Is(err, nomadvar.ErrChanged) && !errors.Is(err, errStarted) && !errors.Is(err, lifecycle.ErrStartLost) {
			return resumed, err
		}
	}
}

// claim starts a paused sandbox at target, or at its pause if target is zero, and records the new VM. It gives errStarted if
// the claim failed but its node started a VM all the same. s.deadline, if set, overrides timeout.
func (s *start) claim(ctx context.Context, r lifecycle.Record, target snapshot.Info, timeout time.Duration) (Resumed, error) {
	from := nodeapi.Origin{Sandbox: r.ID, Snapshot: cmp.Or(target.ID, r.Pause.Snapshot), Disk: s.fromDisk}
	if err := r.CheckOwnSnapshot(from.Snapshot); err != nil {
		return Resumed{}, err
	}
	if from.Snapshot != r.Pause.Snapshot {
		from.Left = r.Pause.Snapshot
	}
	if r.Pause.Lost > 0 {
		// The policy may have been narrowed since the snapshot. One that is too long for the record allows nothing.
		from.Egress = cmp.Or(r.Egress.Policy, &policy.Policy{})
	}
	if !s.deadline.IsZero() {
		timeout = s.timeLeft()
	}
	s.issuedTo = ""
	var platform, kernel string
	if !from.Disk { // any node can boot a disk
		if info, err := s.controller.Store.Repository(r.Tenant).Snapshots.Get(ctx, from.Snapshot); err == nil { // otherwise the node says what is wrong
			platform, kernel = cluster.NeedsOf(info)
		}
	}
	claimed, err := s.controller.Claimer.Claim(ctx, claim.Order{
		Tenant: r.Tenant, Home: r.Pool, Platform: platform, HostKernel: kernel, Shape: spec.Shape{Template: r.Template, VCPUs: r.VCPUs, MemoryMiB: r.MemoryMiB, DiskMiB: r.DiskMiB},
		Options: spec.Options{Timeout: timeout}, From: &from, Grant: s.grant, Reserved: s.room,
		Issue: func(ctx context.Context, nodeID string) (int, error) {
			return s.issue(ctx, nodeID, r.Pause, target.Time)
		},
	})
	if err != nil {
		return Resumed{}, s.explain(ctx, err)
	}
	s.keepDeadline(ctx, &claimed)
	r, err = s.apply(ctx, lifecycle.FinishStart{Holder: s.holder, VM: vmOf(claimed.Sandbox), ColdReason: claimed.ColdReason})
	if fault.CodeOf(err) == fault.SandboxNotFound || (errors.Is(err, lifecycle.ErrStartLost) && !r.Owns(claimed.Generation)) {
		// The sandbox was killed, or the start lost, during the claim. Stop this VM by its allocation and job, since the
		// sandbox's id may by now belong to a later generation.
		s.controller.Nodes.Abandon(ctx, claimed.NodeID, claimed.AllocID)
		if err := s.controller.Pools.Purge(ctx, cluster.JobID{Tenant: claimed.Tenant, Name: claimed.JobID}); err != nil {
			s.controller.Log.Warn("a stale copy of a sandbox could not be stopped yet", "sandbox", s.id, "error", err)
		}
		return Resumed{}, err
	}
	if err != nil {
		// The VM runs, and the record's Start names its node, so Settle will make that VM the sandbox.
		s.release(ctx)
		now, unread := s.controller.Records.Reload(ctx, s.tenant, s.id)
		if unread != nil || now.Generation != claimed.Generation {
			return Resumed{}, err
		}
		r = now
	}
	return Resumed{Record: r, Claimed: claimed, Started: true}, nil
}

// explain returns errStarted in place of a claim's error if the claim started a VM all the same.
func (s *start) explain(ctx context.Context, failure error) error {
	if s.generation == 0 {
		return failure
	}
	r, err := s.controller.Records.Reload(ctx, s.tenant, s.id)
	if err != nil || r.Start.Holder != s.holder {
		return failure
	}
	outcome, err := s.controller.outcome(ctx, r)
	if outcome != (lifecycle.Outcome{}) {
		return errStarted
	}
	s.unsure = err != nil
	return failure
}

// leastTimeout is what a sandbox gets whose deadline passed while it was being rewound or moved.
const leastTimeout = time.Second

type Rewound struct {
	Resumed
	// Undo is the snapshot of the state that it left.
	Undo string
}

// Rewind makes a sandbox go on from target. One that runs keeps its deadline; a paused one is
// resumed. After an error it runs on, or stays paused, where it was.
func (c *Controller) Rewind(ctx context.Context, grant *quota.Grant, r lifecycle.Record, target snapshot.Info) (rewound Rewound, _ error) {
	for {
		r, live, err := c.steady(ctx, r)
		if err != nil {
			return Rewound{}, err
		}
		if live != nil {
			// A target that cannot be read must not cost the sandbox its VM.
			_, _, err := tracker.Call(ctx, c.Tracker, r, func(n nodeapi.Node) (struct{}, error) {
				return struct{}{}, n.Readable(ctx, nodeapi.Readable{Tenant: r.Tenant, Snapshot: target.ID})
			})
			if code := fault.CodeOf(err); err != nil && code != nodeapi.NoSlot && code != fault.SandboxPaused {
				return Rewound{}, err
			}
		}
		err = c.withStart(ctx, grant, r, func(ctx context.Context, s *start) (err error) {
			rewound, err = s.rewind(ctx, r, target)
			return err
		})
		if !errors.Is(err, nomadvar.ErrChanged) {
			return rewound, err
		}
	}
}

func (s *start) rewind(ctx context.Context, r lifecycle.Record, target snapshot.Info) (Rewound, error) {
	r, live, err := s.controller.Tracker.Describe(ctx, r)
	if err == nil && live != nil {
		r, _, err = s.controller.pause(ctx, r, nodeapi.PauseRequest{Kind: snapshot.Undo})
	}
	if err != nil {
		return Rewound{}, err
	}
	if live != nil {
		s.deadline = live.Deadline
	}
	resumed, err := s.claim(ctx, r, target, r.Timeout)
	switch {
	case err == nil:
		return Rewound{Resumed: resumed, Undo: r.Pause.Snapshot}, nil
	case errors.Is(err, errStarted):
		return Rewound{}, fault.New(fault.Unavailable, "sandbox %s was rewound, but its node's report was lost; `yurt egress` shows what it had sent, and snapshot %s undoes the rewind", r.ID, r.Pause.Snapshot)
	case live == nil || fault.CodeOf(err) == fault.SandboxNotFound:
		return Rewound{}, err
	}
	standing := "it runs on where it was"
	if _, err := s.claim(ctx, r, snapshot.Info{}, r.Timeout); err != nil {
		s.controller.Log.Warn("a sandbox was not resumed after a failed rewind", "sandbox", r.ID, "error", err)
		standing = "nothing is lost, but it may be left paused"
	}
	failure := fault.Public(err)
	return Rewound{}, fault.Wrap(err, failure.Code, "sandbox %s was not rewound, and %s: %s", r.ID, standing, failure.Message)
}
