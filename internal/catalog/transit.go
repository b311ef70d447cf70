package catalog

import (
	"context"
	"errors"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/node"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

// transitPatience is how long a request waits for a move. It outlasts a change of keeper.
const transitPatience = 2 * time.Minute

type impatience struct{}

// impatient returns a context in which Ask does not wait for a move. It is for those whom the move may be waiting for.
func impatient(ctx context.Context) context.Context {
	return context.WithValue(ctx, impatience{}, true)
}

// Ask puts a question to the node that runs a sandbox, which need not be the one that r names, and waits for
// one that is pausing or between nodes. It returns the record that it went by. The error is fault.SandboxPaused if no
// VM runs, and fault.SandboxNotFound only if the store shows that the sandbox did not pause.
func Ask[T any](ctx context.Context, c *Catalog, r Record, question func(node.Node) (T, error)) (_ Record, answer T, err error) {
	for began := time.Now(); ; {
		r, answer, err = askNow(ctx, c, r, question)
		if fault.CodeOf(err) != fault.SandboxPaused || ctx.Value(impatience{}) != nil ||
			time.Since(began) >= c.patienceFor(r) {
			return r, answer, err
		}
		if err := wait.For(ctx, glance); err != nil {
			return r, answer, err
		}
	}
}

// patienceFor is how long to wait for a sandbox that has no VM.
func (c *Catalog) patienceFor(r Record) time.Duration {
	switch {
	case r.Building != "": // a builder's question may have used up what it sends
		return 0
	case r.InTransit(), r.State == Running && (c.hosts.cached()[r.NodeID].closed || c.recall(r).Moving()):
		return transitPatience
	case r.State == Running: // its node has yet to mark the pause, and until then nobody knows at which snapshot it stands
		return callTimeout
	}
	return 0
}

// recall returns the newest form of a record that is in memory.
func (c *Catalog) recall(r Record) Record {
	for _, known := range c.records.cached(r.ID) {
		if known.err == nil && known.tenant == r.Tenant {
			return *known.value
		}
	}
	return r
}

// Pause saves a sandbox and ends its allocation. It reports false if the sandbox was paused already.
// A pause that a move made, or shared, is not the user's until that move is over or called off.
func (c *Catalog) Pause(ctx context.Context, r Record) (_ Record, changed bool, err error) {
	ctx = impatient(ctx)
	for {
		var live *node.Sandbox
		switch r, live, err = c.steady(ctx, r); {
		case err != nil || (live == nil && !r.Moving()):
			return r, changed, err
		case live == nil:
			if r, err = c.callOffMove(ctx, r); !errors.Is(err, errChanged) {
				return r, true, err
			}
		default:
			moved := r.Moved.At
			r, changed, err = c.pause(ctx, r, snapshot.Pause)
			if now := c.recall(r); err != nil || (!now.Moving() && now.Moved.At.Equal(moved)) {
				return r, changed, err
			}
		}
	}
}
