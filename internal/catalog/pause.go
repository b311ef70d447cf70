package catalog

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/node"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/telemetry"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

// steady describes a pool's sandbox once it is neither pausing nor starting. live is nil if it is paused.
func (c *Catalog) steady(ctx context.Context, r Record) (_ Record, live *node.Sandbox, err error) {
	if _, err := c.Shelf(r.Tenant); err != nil {
		return r, nil, err
	}
	if r.Pool == "" {
		return r, nil, fault.New(fault.Conflict, "the life of sandbox %s belongs to job %q, so it cannot be paused or rewound; fork it, and use the fork", r.ID, r.JobID)
	}
	for {
		if r, err = c.Settled(ctx, r.Tenant, r.ID); err != nil {
			return r, nil, err
		}
		r, live, err = c.Describe(ctx, r)
		if live != nil {
			_, err = c.followLaterCopy(ctx, r, hosted{*live, r.NodeID})
		}
		if err != nil || (!r.starting() && (live == nil || (live.State == node.Running && live.Generation == r.Generation))) {
			return r, live, err
		}
		if err := wait.For(ctx, glance/4); err != nil {
			return r, nil, err
		}
	}
}

func (c *Catalog) pause(ctx context.Context, r Record, kind snapshot.Kind) (_ Record, changed bool, err error) {
	if err := c.checkStore(ctx, r); err != nil {
		return r, false, err
	}
	r, pause, err := Ask(ctx, c, r, func(n node.Node) (snapshot.Paused, error) {
		return n.Pause(ctx, node.PauseRequest{ID: r.ID, Kind: kind})
	})
	if fault.CodeOf(err) == fault.SandboxPaused && r.State == Paused {
		return r, false, nil
	} else if err != nil {
		return r, false, err
	}
	c.awaitMark(ctx, r)
	if _, err := c.notePause(ctx, r, pause); fault.CodeOf(err) == fault.SandboxNotFound {
		return r, false, err
	}
	r.standAt(pause)
	return r, true, nil
}

// awaitMark gives the node a moment to store its mark, which it does after it has answered. The
// next generation would otherwise end this one first, and other replicas find no trace of either.
func (c *Catalog) awaitMark(ctx context.Context, r Record) {
	ctx, end := telemetry.Phase(ctx, "await_mark")
	defer end(nil)
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	for pause := time.Millisecond; wait.For(ctx, pause) == nil; pause = min(2*pause, glance) {
		if _, marked, _ := c.pauseOf(ctx, r); marked {
			return
		}
	}
}

// Resumed is a sandbox that runs.
type Resumed struct {
	Record Record
	Claimed
	// Started is false if it ran already, or another request resumed it.
	Started bool
}

// Resume starts a paused sandbox where it stood, for timeout or else for as long as its creator asked.
// Of racing calls one starts it, and the others wait for that. After an error it is still paused.
func (c *Catalog) Resume(ctx context.Context, r Record, timeout time.Duration) (Resumed, error) {
	return c.resume(ctx, r, timeout, asItStood)
}

// Wake is Resume for traffic. It leaves a crashed sandbox paused, with fault.SandboxPaused.
func (c *Catalog) Wake(ctx context.Context, r Record, timeout time.Duration) (Resumed, error) {
	return c.resume(ctx, r, timeout, unlessCrashed)
}

type resumeMode int

const (
	asItStood resumeMode = iota
	unlessCrashed
	fromDisk
)

// ResumeFromDisk is Resume, but boots the sandbox's files afresh. That needs no particular VMM or processor.
func (c *Catalog) ResumeFromDisk(ctx context.Context, r Record, timeout time.Duration) (Resumed, error) {
	return c.resume(ctx, r, timeout, fromDisk)
}

func (c *Catalog) resume(ctx context.Context, r Record, timeout time.Duration, mode resumeMode) (resumed Resumed, _ error) {
	if r.Pool == "" {
		r, live, err := Ask(ctx, c, r, func(n node.Node) (node.Sandbox, error) { return n.Get(ctx, r.ID) })
		return Resumed{Record: r, Claimed: Claimed{Sandbox: live, NodeID: r.NodeID}}, err
	}
	for {
		r, live, err := c.steady(ctx, r)
		switch {
		case err != nil:
			return Resumed{}, err
		case live != nil:
			return Resumed{Record: r, Claimed: Claimed{Sandbox: *live, NodeID: r.NodeID}}, nil
		case mode == unlessCrashed && r.Pause.Code.Crash():
			return Resumed{Record: r}, r.errPaused()
		}
		err = c.withStart(ctx, r, func(ctx context.Context, s *starter) (err error) {
			s.fromDisk = mode == fromDisk
			resumed, err = s.claim(ctx, r, snapshot.Info{}, cmp.Or(timeout, r.Timeout))
			return err
		})
		if !errors.Is(err, errChanged) && !errors.Is(err, errLanded) && !errors.Is(err, errStartLost) {
			return resumed, err
		}
	}
}

// claim starts a paused sandbox at target, or without one where it stands, and records that.
// It gives errLanded if a VM was started whose claim did not say so.
func (s *starter) claim(ctx context.Context, r Record, target snapshot.Info, timeout time.Duration) (Resumed, error) {
	from := node.Origin{Sandbox: r.ID, Snapshot: cmp.Or(target.ID, r.Pause.Snapshot), Disk: s.fromDisk}
	if from.Snapshot != r.Pause.Snapshot {
		from.Left = r.Pause.Snapshot
	}
	if r.Pause.Lost > 0 {
		// The policy may have been narrowed since the snapshot. One that is too long for the record allows nothing.
		from.Egress = cmp.Or(r.Egress.Policy, &policy.Policy{})
	}
	s.aimedAt = ""
	var platform, kernel string
	if from.Disk {
		platform = DiskPlatform
	} else if info, err := s.store.Shelf(r.Tenant).Get(ctx, from.Snapshot); err == nil { // otherwise the node says what is wrong
		platform, kernel = PlatformOf(info), info.Machine.HostKernel
	}
	claimed, err := s.Claim(ctx, Order{
		Tenant: r.Tenant, Home: r.Pool, Platform: platform, HostKernel: kernel, Shape: Shape{r.Template, r.VCPUs, r.MemoryMiB, r.DiskMiB},
		Timeout: timeout, From: &from, room: s.room,
		aim: func(ctx context.Context, nodeID string) (int, error) { return s.aim(ctx, nodeID, r.Pause, target.Time) },
	})
	if err != nil {
		return Resumed{}, s.explain(ctx, err)
	}
	s.keepDeadline(ctx, &claimed)
	r, err = s.change(ctx, func(r *Record) {
		r.land(claimed.Sandbox)
		r.ColdReason = claimed.ColdReason
	})
	if fault.CodeOf(err) == fault.SandboxNotFound || (errors.Is(err, errStartLost) && !r.owns(claimed.Generation)) {
		// By its job, since its id may by now be a later generation's.
		s.abandon(ctx, claimed.NodeID, claimed.AllocID)
		if err := s.purge(ctx, jobID{claimed.Tenant, claimed.JobID}); err != nil {
			s.log.Warn("a stale copy of a sandbox could not be stopped yet", "sandbox", s.id, "error", err)
		}
		return Resumed{}, err
	}
	if err != nil {
		// The VM runs, and the record says where. Whoever settles the start takes it for the sandbox.
		s.release(ctx)
		now, unread := s.Reload(ctx, s.tenant, s.id)
		if unread != nil || now.Generation != claimed.Generation {
			return Resumed{}, err
		}
		r = now
	}
	return Resumed{Record: r, Claimed: claimed, Started: true}, nil
}

// explain returns errLanded in place of a claim's error if the claim started a VM all the same.
func (s *starter) explain(ctx context.Context, failure error) error {
	if s.generation == 0 {
		return failure
	}
	r, err := s.Reload(ctx, s.tenant, s.id)
	if err != nil || r.Start.Holder != s.holder {
		return failure
	}
	landed, err := s.outcome(ctx, r)
	if landed != nil {
		return errLanded
	}
	s.unsure = err != nil
	return failure
}
