package guest

import "context"

// An initramfs with RepairDir has the agent check the writable disk before it mounts it.
const (
	// RepairDir holds RepairProgram and, unless that is static, RepairLoader and its libraries.
	RepairDir     = "/yurt-repair"
	RepairProgram = "e2fsck"
	RepairLoader  = "loader"
)

// Flush writes the guest's changed files from its memory to its writable disk.
func (c *Client) Flush(ctx context.Context) error { return c.call(ctx, RouteFlush, struct{}{}, nil) }
