package catalog

import (
	"context"
	"errors"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/node"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

// marksWithin bounds all the reads of marks for one list or one round, so that a store which hangs holds up neither.
const marksWithin = 5 * time.Second

var errNoStore = fault.New(fault.Unsupported, "the API has no snapshot store; start `yurt api` with --store, and give it the location that the nodes have")

// Shelf returns a tenant's snapshots, or an error that says how to give the API a store.
func (c *Catalog) Shelf(tenant string) (*snapshot.Shelf, error) {
	if c.store == nil {
		return nil, errNoStore
	}
	return c.store.Shelf(tenant), nil
}

// ErrPaused is the error for a request that needs a paused sandbox running.
func ErrPaused(id string) error {
	return fault.New(fault.SandboxPaused, "sandbox %s is paused; resume it with `yurt resume %s`", id, id)
}

func (r Record) errPaused() error {
	if !r.Pause.Code.Crash() {
		return ErrPaused(r.ID)
	}
	return fault.New(fault.SandboxPaused, "sandbox %s is paused, because %s; `yurt logs %[1]s` says more, and `yurt resume %[1]s` goes on from what was saved", r.ID, r.Pause.Reason)
}

// askNow is Ask, but takes a sandbox that is between nodes for paused.
func askNow[T any](ctx context.Context, c *Catalog, r Record, question func(node.Node) (T, error)) (_ Record, answer T, err error) {
	var none T
	if r.State == Paused {
		if r, err = c.Reload(ctx, r.Tenant, r.ID); err != nil {
			return r, none, err
		}
	}
	for r.State == Running {
		n, err := c.Node(ctx, r.NodeID)
		if err == nil {
			answer, err = question(n)
		}
		code := fault.CodeOf(err)
		if code != fault.SandboxNotFound && code != fault.SandboxPaused && !unreachable(err) && n != nil {
			return r, answer, err
		}
		if r, err = c.trace(ctx, r, err); err != nil {
			return r, none, err
		}
	}
	return r, none, r.errPaused()
}

// trace finds out what became of a sandbox for which its node gave failure. It returns the
// record, paused or in a later generation, or else the error to report.
func (c *Catalog) trace(ctx context.Context, r Record, failure error) (Record, error) {
	gone := fault.CodeOf(failure) == fault.SandboxNotFound
	if gone {
		failure = NotFound(r.ID)
	}
	pause, paused, err := c.pauseOf(ctx, r)
	switch {
	case paused:
		return c.notePause(ctx, r, pause)
	case err == nil && gone:
		if ended, found := c.asEnded(ctx, r); found {
			return r, ended.ErrEnded()
		}
	}
	if err == nil && !r.recoverable() {
		return r, c.explainSilence(r, failure)
	}
	// The store cannot say, or the keeper may have given the sandbox up: the record knows.
	if now, err := c.Reload(ctx, r.Tenant, r.ID); fault.CodeOf(err) == fault.SandboxNotFound ||
		(err == nil && (now.State != Running || now.Generation != r.Generation)) {
		return now, err
	}
	if gone && err != nil {
		return r, err
	}
	return r, c.explainSilence(r, failure)
}

// lastPause reads the mark of a sandbox's latest pause.
func (c *Catalog) lastPause(ctx context.Context, r Record) (_ snapshot.Paused, found bool, _ error) {
	switch {
	case r.Pool == "": // a job's own sandbox is never paused
	case c.store != nil:
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		pause, found, err := c.store.Shelf(r.Tenant).Paused(ctx, r.ID)
		if !found && err == nil {
			err = c.checkStore(ctx, r)
		}
		return pause, found, err
	case r.State == Paused || r.Generation > 0 || r.Lifecycle.PauseAtTimeout || r.Lifecycle.PauseAfterIdle > 0:
		return snapshot.Paused{}, false, errNoStore
	}
	return snapshot.Paused{}, false, nil
}

// checkStore fails unless the API's store is the one that the sandbox's node writes to. In another, a missing mark says nothing.
func (c *Catalog) checkStore(ctx context.Context, r Record) error {
	if r.DataKey == "" {
		return nil
	}
	same, err := c.store.Shelf(r.Tenant).HasKey(ctx, r.DataKey)
	if same || err != nil {
		return err
	}
	return fault.New(fault.Unavailable, "the API does not see the snapshot store of sandbox %s, on node %.8s; "+
		"give `yurt api --store` and every plugin's snapshots block the same store, and check that it is mounted", r.ID, r.NodeID)
}

// pauseOf reports whether the record's generation ended in a pause. The mark is a later one's if r is stale.
func (c *Catalog) pauseOf(ctx context.Context, r Record) (_ snapshot.Paused, paused bool, _ error) {
	pause, found, err := c.lastPause(ctx, r)
	return pause, found && pause.Generation >= r.Generation, err
}

// notePause writes a node's mark into the record, unless that has moved on, and returns the record.
// The mark is the fact and the record only its copy, so a failure to write is no failure.
func (c *Catalog) notePause(ctx context.Context, r Record, pause snapshot.Paused) (Record, error) {
	if pause.Code == lifecycle.Stopped && r.Generation == pause.Generation {
		// If Nomad cannot say why, the sandbox is moved, which loses nothing.
		pause.Code, _ = c.whyStopped(ctx, jobID{r.Tenant, r.JobID}, r.AllocID, r.NodeID, pause.Stopped)
		pause.Reason = stopReasons[pause.Code]
	}
	now, err := c.amend(ctx, r.Tenant, r.ID, func(now *Record) error {
		if now.State != Running || now.Generation > pause.Generation {
			return errChanged
		}
		now.standAt(pause)
		return nil
	})
	if now.ID == "" {
		return r, err
	} else if now.State == Ended {
		return now, now.ErrEnded()
	}
	if err != nil && !errors.Is(err, errChanged) {
		c.log.Warn("a pause is not yet in its sandbox's record", "sandbox", r.ID, "error", err)
	}
	return now, nil
}

// Describe asks the sandbox's node about it. The answer is nil for a paused sandbox.
func (c *Catalog) Describe(ctx context.Context, r Record) (Record, *node.Sandbox, error) {
	r, live, err := Ask(ctx, c, r, func(n node.Node) (node.Sandbox, error) {
		live, err := n.Get(ctx, r.ID)
		if err == nil && c.hasPaused(ctx, r, live) {
			err = ErrPaused(r.ID)
		}
		return live, err
	})
	switch {
	case err == nil:
		return r, &live, nil
	case fault.CodeOf(err) == fault.SandboxPaused && r.State == Paused:
		return r, nil, nil
	}
	return r, nil, err
}

// hasPaused reports whether a pause is over although its node, which lets go after the mark, still shows it.
func (c *Catalog) hasPaused(ctx context.Context, r Record, live node.Sandbox) bool {
	if live.State != node.Pausing {
		return false
	}
	r.Generation = live.Generation
	_, paused, _ := c.pauseOf(ctx, r) // if the store cannot say, the node's word stands
	return paused
}

func (c *Catalog) describe(ctx context.Context, nodeID, id string) (node.Sandbox, error) {
	n, err := c.Node(ctx, nodeID)
	if err != nil {
		return node.Sandbox{}, err
	}
	return n.Get(ctx, id)
}
