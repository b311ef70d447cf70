package pause

import (
	"context"
	"errors"

	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/control/nomadvar"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
)

// WriteOff ends a sandbox whose node is down, and stops its job.
func (c *Controller) WriteOff(ctx context.Context, r lifecycle.Record, why lifecycle.WriteOff) error {
	if _, err := c.Records.Apply(ctx, r.Tenant, r.ID, why); errors.Is(err, nomadvar.ErrChanged) {
		return fault.New(fault.Unavailable, "sandbox %s has just come back; try again", r.ID)
	} else if err != nil {
		return err
	}
	return c.Pools.Purge(ctx, cluster.JobID{Tenant: r.Tenant, Name: r.JobID})
}
