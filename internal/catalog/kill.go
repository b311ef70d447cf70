package catalog

import (
	"context"
	"errors"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/node"
)

// Kill ends a sandbox for good, whether it runs, is paused or is being resumed, and returns once its VM is gone.
func (c *Catalog) Kill(ctx context.Context, r Record) error {
	ctx = impatient(ctx)
	for destroyed := false; ; {
		now, _, err := Ask(ctx, c, r, func(n node.Node) (struct{}, error) { return struct{}{}, n.Destroy(ctx, r.ID) })
		if code := fault.CodeOf(err); (code == fault.Unavailable || code == fault.SandboxLost) && r.Pool != "" && c.lost(ctx, now.NodeID) {
			// With its job stopped, the node ends it if it ever returns.
			err = c.deregister(ctx, jobID{r.Tenant, now.JobID})
		}
		destroyed = destroyed || err == nil
		code := fault.CodeOf(err)
		gone := err == nil || (code == fault.SandboxNotFound && destroyed)
		if r.Pool == "" || (!gone && code != fault.SandboxPaused) {
			return err
		}
		if now.ID == "" { // another kill has ended the record
			return nil
		}
		if r, err = c.end(ctx, now, gone); !errors.Is(err, errChanged) {
			return err
		}
	}
}

// end makes the record say that the sandbox is over, so that no mark of a pause can bring it back.
// It gives errChanged if a VM runs that the caller has not destroyed.
func (c *Catalog) end(ctx context.Context, r Record, destroyed bool) (Record, error) {
	ctx, cancel := detach(ctx)
	defer cancel()
	now, err := c.amend(ctx, r.Tenant, r.ID, func(now *Record) error {
		if now.State == Running && now.Generation != r.Generation {
			return errChanged
		}
		now.finish(time.Now(), lifecycle.Killed, reasonKilled)
		return nil
	})
	switch {
	case fault.CodeOf(err) == fault.SandboxNotFound:
		return now, nil
	case err == nil && now.Start.NodeID != "":
		c.Discard(ctx, now.Start.NodeID, r.ID)
	case err != nil && destroyed && !errors.Is(err, errChanged):
		// The keeper ends the record of a VM that left no mark, by its node's report.
		if _, paused, unknown := c.pauseOf(ctx, r); !paused {
			return now, unknown
		}
	}
	return now, err
}

// lost reports whether Nomad has given a node up.
func (c *Catalog) lost(ctx context.Context, nodeID string) bool {
	hosts, err := c.hosts.fresh(ctx)
	h, known := hosts[nodeID]
	return err == nil && known && !h.up
}
