package tracker

import (
	"cmp"
	"context"
	"time"

	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

// callNow is Call without the wait: it reports a sandbox that is between nodes as paused.
func callNow[T any](ctx context.Context, t *Tracker, r lifecycle.Record, call func(nodeapi.Node) (T, error)) (_ lifecycle.Record, answer T, err error) {
	var none T
	if r.State() == lifecycle.Paused {
		if r, err = t.Records.Reload(ctx, r.Tenant, r.ID); err != nil {
			return r, none, err
		}
	}
	for r.State() == lifecycle.Running {
		n, err := t.Nodes.Client(ctx, r.NodeID)
		if err == nil {
			answer, err = call(n)
		}
		code := fault.CodeOf(err)
		if code != fault.SandboxNotFound && code != fault.SandboxPaused && !cluster.Unreachable(err) && n != nil {
			return r, answer, err
		}
		if r, err = t.trace(ctx, r, err); err != nil {
			return r, none, err
		}
	}
	return r, none, r.ErrPaused()
}

// trace finds out what became of a sandbox for which its node gave failure. It returns the
// record, paused or in a later generation, or else the error to report.
func (t *Tracker) trace(ctx context.Context, r lifecycle.Record, failure error) (lifecycle.Record, error) {
	gone := fault.CodeOf(failure) == fault.SandboxNotFound
	if gone {
		failure = lifecycle.NotFound(r.ID)
	}
	pause, paused, err := t.PauseOf(ctx, r)
	switch {
	case paused:
		return t.NotePause(ctx, r, pause)
	case err == nil && gone:
		if ended, found := t.asEnded(ctx, r); found {
			return r, ended.ErrEnded()
		}
	}
	vanished := gone && r.Pool != ""
	if err == nil && !r.Recoverable() && !vanished {
		return r, t.explainSilence(r, failure)
	}
	// The store cannot say, or the leader may have given the sandbox up: the record knows.
	if now, err := t.Records.Reload(ctx, r.Tenant, r.ID); fault.CodeOf(err) == fault.SandboxNotFound ||
		(err == nil && (now.State() != lifecycle.Running || now.Generation != r.Generation)) {
		return now, err
	}
	if gone && err != nil {
		return r, err
	}
	if failure = t.explainSilence(r, failure); vanished && fault.CodeOf(failure) == fault.SandboxNotFound {
		return r, t.errVanished(ctx, r)
	}
	return r, failure
}

// errVanished is for a sandbox that its node does not have, with no word of a pause or an end. If it has a
// snapshot, the leader is about to pause it there, so the caller must not be told that it is gone.
func (t *Tracker) errVanished(ctx context.Context, r lifecycle.Record) error {
	if _, saved, err := t.LastState(ctx, r); !saved {
		return cmp.Or(err, lifecycle.NotFound(r.ID))
	}
	return fault.New(fault.Unavailable, "the node of sandbox %s no longer has it, so it will be paused at its last snapshot; try again shortly", r.ID)
}

// Describe asks the sandbox's node about it. The answer is nil for a paused sandbox.
func (t *Tracker) Describe(ctx context.Context, r lifecycle.Record) (lifecycle.Record, *nodeapi.Sandbox, error) {
	r, live, err := Call(ctx, t, r, func(n nodeapi.Node) (nodeapi.Sandbox, error) {
		live, err := n.Get(ctx, r.ID)
		if err == nil && t.HasPaused(ctx, r, live) {
			err = lifecycle.ErrPaused(r.ID)
		}
		return live, err
	})
	switch {
	case err == nil:
		return r, &live, nil
	case fault.CodeOf(err) == fault.SandboxPaused && r.State() == lifecycle.Paused:
		return r, nil, nil
	}
	return r, nil, err
}

// explainSilence replaces the failure to reach a node with Record.Silence, once the leader has marked the sandbox suspect.
func (t *Tracker) explainSilence(r lifecycle.Record, failure error) error {
	if now := t.Records.Newest(r); now.Suspect() && (cluster.Unreachable(failure) || fault.CodeOf(failure) == fault.SandboxNotFound) {
		return now.Silence()
	}
	return failure
}

// moveWait is how long a request waits for a move. It outlasts a change of leader.
const moveWait = 2 * time.Minute

type withoutWaiting struct{}

// WithoutWaiting returns a context in which Call does not wait for a move to finish. It is for the move
// itself, and for a pause or a kill that takes the move's place: those would wait for themselves.
func WithoutWaiting(ctx context.Context) context.Context {
	return context.WithValue(ctx, withoutWaiting{}, true)
}

// Call makes a call to the node that runs a sandbox, which need not be the one that r names, and waits for
// one that is pausing or between nodes. It returns the record that it went by. The error is fault.SandboxPaused if no
// VM runs, and fault.SandboxNotFound only if the store shows that the sandbox did not pause.
func Call[T any](ctx context.Context, t *Tracker, r lifecycle.Record, call func(nodeapi.Node) (T, error)) (_ lifecycle.Record, answer T, err error) {
	for began := time.Now(); ; {
		r, answer, err = callNow(ctx, t, r, call)
		if fault.CodeOf(err) != fault.SandboxPaused || ctx.Value(withoutWaiting{}) != nil ||
			time.Since(began) >= t.waitFor(r) {
			return r, answer, err
		}
		if err := wait.For(ctx, wait.Glance); err != nil {
			return r, answer, err
		}
	}
}

// waitFor is how long to wait for a sandbox that has no VM.
func (t *Tracker) waitFor(r lifecycle.Record) time.Duration {
	switch {
	case r.Building != "": // a build's request may have consumed its input, and cannot be sent again
		return 0
	case r.InTransit(), r.State() == lifecycle.Running && (t.Nodes.Hosts.Cached()[r.NodeID].Closed || t.Records.Newest(r).Moving()):
		return moveWait
	case r.State() == lifecycle.Running: // its node has yet to mark the pause, and until then nobody knows at which snapshot it stands
		return nomadcall.Timeout
	}
	return 0
}
