package catalog

import (
	"context"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
)

// Doubt marks a running sandbox whose node Nomad has given up. The node reads it, and keeps the VM frozen while it stands.
type Doubt struct {
	Since time.Time `json:"since"`
	// Lost is set if nothing can bring the sandbox back but its node.
	Lost bool `json:"lost,omitempty"`
}

func (r Record) doubted() bool { return r.State == Running && !r.Doubt.Since.IsZero() }

// Lost reports whether the sandbox's node is down, and it has no snapshot to be recovered from.
func (r Record) Lost() bool { return r.doubted() && r.Doubt.Lost }

// recoverable is the node's own test: such a VM stops itself when it is cut off, so another may take its place.
func (r Record) recoverable() bool { return r.RecoverAfter > 0 && r.Lifecycle.SnapshotEvery > 0 }

// Silence is the error for a request to a doubted sandbox whose node did not answer.
func (r Record) Silence() error {
	if r.Doubt.Lost {
		return fault.New(fault.SandboxLost, "sandbox %s is lost: its node has been down since %s, and it has no rolling snapshot to be recovered from. "+
			"It comes back only if that node does; create sandboxes with --snapshot-every to prevent this", r.ID, r.Doubt.Since.Format(time.RFC3339))
	}
	return fault.New(fault.Unavailable, "the node of sandbox %s is down, and it is being recovered on another; try again shortly", r.ID)
}

// explainSilence replaces the failure to reach a sandbox's node, if the keeper has said what follows from it.
func (c *Catalog) explainSilence(r Record, failure error) error {
	if now := c.recall(r); now.doubted() && (unreachable(failure) || fault.CodeOf(failure) == fault.SandboxNotFound) {
		return now.Silence()
	}
	return failure
}

// Doubted returns, from memory, the record of a sandbox whose node is down. No node has vouched
// for it, so it is only for Silence and WriteOff.
func (c *Catalog) Doubted(tenant, id string) (_ Record, found bool) {
	r, found := c.records.held(tenant, id)
	if !found || r.err != nil || !living(r) || !r.value.doubted() {
		return Record{}, false
	}
	return *r.value, true
}

// WriteOff kills a doubted sandbox without a word to its node, which stops the VM if it ever returns.
func (c *Catalog) WriteOff(ctx context.Context, r Record) error {
	return c.writeOff(ctx, r, lifecycle.Killed, reasonKilled)
}

func (c *Catalog) writeOff(ctx context.Context, r Record, why lifecycle.Reason, reason string) error {
	_, err := c.amend(ctx, r.Tenant, r.ID, func(now *Record) error {
		if !now.doubted() {
			return fault.New(fault.Unavailable, "sandbox %s has just come back; try again", r.ID)
		}
		now.finish(time.Now(), why, reason)
		return nil
	})
	if err != nil {
		return err
	}
	return c.purge(ctx, jobID{r.Tenant, r.JobID})
}

// NoteDeadline keeps a new deadline for a recovery, which has no node to ask.
func (c *Catalog) NoteDeadline(ctx context.Context, r Record, deadline time.Time) error {
	if r.Pool == "" || !r.recoverable() {
		return nil
	}
	return c.Update(ctx, r.Tenant, r.ID, func(r *Record) { r.Deadline = deadline.UTC() })
}
