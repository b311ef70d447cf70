package catalog

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/node"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

// maxRewinds bounds what a record remembers of its history's shape.
const maxRewinds = 48

// Start is a resume or rewind that is under way. It lets one replica at a time start the sandbox's
// next VM, and tells whoever finds that replica dead where to look for the VM.
type Start struct {
	Holder string `json:"holder"`
	// Beat changes while the holder lives. Others time that by their own clocks.
	Beat int `json:"beat,omitempty"`
	// NodeID is the one node that may have a VM of generation Record.Issued. It is written before that is asked for.
	NodeID string `json:"node_id,omitempty"`
	// To is the time of the snapshot that a rewind is claiming.
	To time.Time `json:"to,omitzero"`
}

var (
	errStartLost = fault.New(fault.Unavailable, "another replica took over the sandbox's start; try again")
	errLanded    = fault.New(fault.Unavailable, "the sandbox has already started")
)

func (r Record) starting() bool { return r.Start.Holder != "" }

// owns reports whether a VM of that generation is the sandbox, or is about to be.
func (r Record) owns(generation int) bool {
	return r.State != Ended && (generation == r.Generation || (generation == r.Issued && r.Start.NodeID != ""))
}

// advance makes the generation that was issued last the record's own, and ends the start.
func (r *Record) advance() {
	if !r.Start.To.IsZero() {
		kept := r.Rewinds[max(0, len(r.Rewinds)-maxRewinds+1):]
		r.Rewinds = append(slices.Clone(kept), Rewind{At: r.Pause.Time, To: r.Start.To})
	}
	r.Generation, r.NodeID, r.Start, r.Doubt = r.Issued, r.Start.NodeID, Start{}, Doubt{}
	r.endMove()
}

func (r *Record) land(s node.Sandbox) {
	r.advance()
	r.State, r.Pause, r.ColdReason = Running, snapshot.Paused{}, ""
	r.Pool, r.JobID, r.AllocID, r.VMM, r.Lifecycle = s.Pool, s.JobID, s.AllocID, s.VMM, s.Lifecycle
	r.RecoverAfter, r.Deadline, r.ResumedAt = s.RecoverAfter, s.Deadline.UTC(), s.Head
}

// Settled returns a sandbox's record once no resume or rewind of it is under way.
func (c *Catalog) Settled(ctx context.Context, tenant, id string) (Record, error) {
	var seen Start
	var since time.Time
	for {
		r, err := c.Reload(ctx, tenant, id)
		switch {
		case err != nil || !r.starting():
			return r, err
		case r.Start != seen:
			seen, since = r.Start, time.Now()
		case time.Since(since) > c.lease:
			err = c.settle(ctx, r)
		default:
			err = wait.For(ctx, glance/4)
		}
		if err != nil {
			return r, err
		}
	}
}

// settle ends a start whose holder has given up or died. A VM that it got running has gone on
// from the snapshot, so that becomes the sandbox. Otherwise the sandbox stays as it was.
func (c *Catalog) settle(ctx context.Context, r Record) error {
	if err := c.bar(ctx, r); err != nil {
		return err
	}
	outcome, err := c.outcome(ctx, r)
	if err != nil {
		return err
	}
	_, err = c.amend(ctx, r.Tenant, r.ID, func(now *Record) error {
		if now.Start != r.Start || now.Issued != r.Issued {
			return errChanged
		}
		if outcome != nil {
			outcome(now)
		}
		now.Start = Start{}
		return nil
	})
	if errors.Is(err, errChanged) || fault.CodeOf(err) == fault.SandboxNotFound {
		return nil
	}
	return err
}

// bar keeps a claim that is still on its way from starting a VM after the start is settled.
func (c *Catalog) bar(ctx context.Context, r Record) error {
	if r.Start.NodeID == "" || c.lost(ctx, r.Start.NodeID) || c.forgotten(ctx, r.Start.NodeID) {
		return nil
	}
	n, err := c.Node(ctx, r.Start.NodeID)
	if err != nil {
		return err
	}
	return n.Bar(ctx, node.Bar{Tenant: r.Tenant, ID: r.ID, Generation: r.Issued})
}

// outcome returns the change that records what came of a start's last claim, or nil if nothing did.
func (c *Catalog) outcome(ctx context.Context, r Record) (func(*Record), error) {
	if r.Start.NodeID == "" {
		return nil, nil
	}
	var hosted []node.Sandbox
	n, err := c.Node(ctx, r.Start.NodeID)
	if err == nil {
		hosted, err = n.List(ctx) // which, unlike Get, shows a claim that is under way
	}
	if err != nil && c.lost(ctx, r.Start.NodeID) {
		err = c.outlastStart(r.Start.NodeID)
	} else if err != nil && c.forgotten(ctx, r.Start.NodeID) {
		err = nil
	}
	if err != nil {
		return nil, err
	}
	for _, s := range hosted {
		switch {
		case s.ID != r.ID || s.Tenant != r.Tenant || s.Generation != r.Issued:
		case stageOf(s.State) == stageClaimed && s.Stopped.IsZero():
			return func(r *Record) { r.land(s) }, nil
		default:
			return nil, fault.New(fault.Unavailable, "sandbox %s is still starting; try again shortly", r.ID)
		}
	}
	pause, found, err := c.lastPause(ctx, r)
	if !found || pause.Generation != r.Issued {
		return nil, err
	}
	return func(r *Record) { // it ran, and has paused again
		r.advance()
		r.standAt(pause)
	}, nil
}

// starter holds a record's Start.
type starter struct {
	*Catalog
	tenant, id, holder string
	// aimedAt and generation are those of its last claim.
	aimedAt    string
	generation int
	// unsure is set if that claim failed, and its node could not say whether it left a VM.
	unsure bool
	// room and deadline are set for a move.
	room     *reservation
	deadline time.Time
	// fromDisk boots the snapshot's files afresh.
	fromDisk bool
}

// withStart runs work as the only one who may start the sandbox, even if ctx ends meanwhile. It
// gives errChanged if another is, or if the record is no longer in the generation of r, or was behind the store.
func (c *Catalog) withStart(ctx context.Context, r Record, work func(context.Context, *starter) error) error {
	ctx, cancel := context.WithTimeout(impatient(context.WithoutCancel(ctx)), MaxCreateTime)
	defer cancel()
	if err := c.checkCurrent(ctx, r, snapshot.Issue{}); err != nil {
		return err
	}
	if err := c.checkNotRunning(ctx, r); err != nil {
		return err
	}
	s := &starter{Catalog: c, tenant: r.Tenant, id: r.ID, holder: randomHex(8)}
	_, err := c.amend(ctx, r.Tenant, r.ID, func(now *Record) error {
		if now.starting() || now.Generation != r.Generation {
			return errChanged
		}
		now.Start = Start{Holder: s.holder}
		return nil
	})
	if errors.Is(err, errChanged) {
		return err
	}
	defer s.release(ctx) // also after a write that failed, which may have taken effect
	if err != nil {
		return err
	}
	working, stop := context.WithCancel(ctx)
	var beating sync.WaitGroup
	defer beating.Wait()
	defer stop()
	beating.Go(func() {
		for wait.For(working, c.lease/5) == nil {
			_, _ = s.change(working, func(r *Record) { r.Start.Beat++ }) // losing the start shows at the next step
		}
	})
	return work(ctx, s)
}

func (s *starter) change(ctx context.Context, change func(*Record)) (Record, error) {
	return s.amend(ctx, s.tenant, s.id, func(r *Record) error {
		if r.Start.Holder != s.holder {
			return errStartLost
		}
		change(r)
		return nil
	})
}

// release spares others the wait for the lease's end, if the start is still held.
func (s *starter) release(ctx context.Context) {
	ctx, cancel := detach(ctx)
	defer cancel()
	rows := s.records.cached(s.id)
	if s.unsure || slices.ContainsFunc(rows, func(r row[Record]) bool {
		return r.err == nil && r.tenant == s.tenant && s.generation > 0 && r.value.Generation >= s.generation
	}) {
		return
	}
	r, err := s.Reload(ctx, s.tenant, s.id)
	if err == nil && r.Start.Holder == s.holder {
		err = s.settle(ctx, r)
	}
	if err != nil && fault.CodeOf(err) != fault.SandboxNotFound {
		s.log.Warn("a start stays in its record until its lease ends", "sandbox", s.id, "error", err)
	}
}

// aim notes that the next claim goes to a node, once it is sure that the last one left no VM elsewhere.
func (s *starter) aim(ctx context.Context, nodeID string, left snapshot.Paused, to time.Time) (int, error) {
	if nodeID == s.aimedAt {
		return s.generation, nil
	}
	if s.generation > 0 {
		r, err := s.Reload(ctx, s.tenant, s.id)
		if err != nil {
			return 0, err
		}
		if landed, err := s.outcome(ctx, r); err != nil {
			return 0, err
		} else if landed != nil {
			return 0, errLanded
		}
	}
	// A node that is already silent must not become the one whose answer everything waits for.
	if _, err := s.describe(ctx, nodeID, s.id); unreachable(err) {
		return 0, err
	}
	r, err := s.change(ctx, func(r *Record) {
		r.State, r.Pause = Paused, left
		r.Issued, r.Start.NodeID, r.Start.To = r.Issued+1, nodeID, to
	})
	if err != nil {
		return 0, err
	}
	s.generation = r.Issued
	if err := s.store.Shelf(s.tenant).MarkIssued(ctx, s.id, snapshot.Issue{Generation: r.Issued, NodeID: nodeID}); err != nil {
		return 0, err
	}
	s.aimedAt = nodeID
	return s.generation, nil
}
