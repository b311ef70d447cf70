package firecracker

import (
	"context"
	"fmt"

	"github.com/yurt-sandbox/yurt/internal/snapshot/layer"
	"github.com/yurt-sandbox/yurt/internal/vmm/capture"
	"github.com/yurt-sandbox/yurt/internal/vmm/firecracker/pager"
	"github.com/yurt-sandbox/yurt/internal/vmm/process"
)

// start is what sets a boot, a restore and a resume apart.
type start struct {
	// shared has the jail's read-only files, by their names inside.
	shared   map[string]string
	makeDisk func(path string) error
	// baseline is set if captures can be taken against the state that the VM starts in.
	baseline bool
	// paged, if set, is the memory that a pager serves.
	paged    *layer.Reader
	requests []request
}

// run takes a new process to a running guest. It does its own work first, while the jailer does its.
func (s start) run(ctx context.Context, p *process.Process, jail jail) (err error) {
	var tripwire *pager.Tripwire
	if s.paged != nil {
		if tripwire, err = pager.Start(p, jail.spec, inJail(jail.spec, jailPager), s.paged); err != nil {
			return fmt.Errorf("start the pager: %w", err)
		}
		defer tripwire.Close()
	}
	if s.baseline {
		if err := capture.Begin(ctx, jail.spec); err != nil {
			return err
		}
	}
	api := newClient(jail.spec)
	if err := api.await(ctx); err != nil {
		return err
	}
	if err := jail.seal(); err != nil {
		return fmt.Errorf("seal the jail: %w", err)
	}
	if tripwire != nil {
		if err := tripwire.Arm(p.PID()); err != nil {
			return fmt.Errorf("tie the VM to its pager: %w", err)
		}
		// Now, or a pager that died would leave the load waiting for a page.
		tripwire.Close()
	}
	for _, r := range append(s.requests, driveRates(jail.spec)...) {
		if err := api.send(ctx, r); err != nil {
			return err
		}
	}
	return nil
}
