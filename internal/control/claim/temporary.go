package claim

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/yurt-sandbox/yurt/internal/control/quota"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/sorted"
	"github.com/yurt-sandbox/yurt/internal/spec"
)

// WithTenantKey makes a call that needs the tenant's encryption key. Only a node can use that key, and only with the
// identity of one of the tenant's slots. So it asks a node that has such a slot, and starts a temporary VM if none has.
func WithTenantKey[T any](ctx context.Context, c *Claimer, tenant string, call func(nodeapi.Node) (T, error)) (answer T, _ error) {
	var mu sync.Mutex
	nodes := map[string]nodeapi.Node{}
	if err := c.Nodes.Each(ctx, func(ctx context.Context, id string, n nodeapi.Node) {
		slots, _ := n.List(ctx) // a node that does not answer is passed over
		if slices.ContainsFunc(slots, func(slot nodeapi.Sandbox) bool { return slot.Tenant == tenant }) {
			mu.Lock()
			defer mu.Unlock()
			nodes[id] = n
		}
	}); err != nil {
		return answer, err
	}
	var tooOld error
	for _, n := range sorted.Map(nodes) {
		if answer, err := call(n); fault.CodeOf(err) == fault.Unsupported {
			tooOld = err
		} else if fault.CodeOf(err) != nodeapi.NoSlot {
			return answer, err
		}
	}
	if tooOld != nil {
		return answer, tooOld
	}
	answer, err := WithTempVM(ctx, c, Order{Tenant: tenant, Grant: quota.Unlimited()}, func(n nodeapi.Node, _ string) (T, error) { return call(n) })
	if fault.CodeOf(err) == nodeapi.NoSlot {
		err = fault.New(fault.Unsupported, "the tenant's pool has no identity named yurt_snapshots; add the one in jobs/pool.nomad.hcl")
	}
	return answer, err
}

// tempVMTimeout is how long a temporary VM lives if its replica dies.
const tempVMTimeout = 5 * time.Minute

// WithTempVM claims a VM for one call, and destroys it. It gets no record, so nobody else can see or reach it.
func WithTempVM[T any](ctx context.Context, c *Claimer, order Order, call func(n nodeapi.Node, id string) (T, error)) (answer T, _ error) {
	order.Timeout, order.Lifecycle = tempVMTimeout, spec.NoLifecycle()
	claimed, err := c.Claim(ctx, order)
	if err != nil {
		return answer, err
	}
	defer c.Nodes.Discard(ctx, claimed.NodeID, claimed.ID)
	n, err := c.Nodes.Client(ctx, claimed.NodeID)
	if err != nil {
		return answer, err
	}
	if answer, err = call(n, claimed.ID); fault.CodeOf(err) == fault.SandboxNotFound {
		err = fault.Wrap(err, fault.Unavailable, "the VM that was started for this request ended before it had answered; try again")
	}
	return answer, err
}
