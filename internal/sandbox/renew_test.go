package sandbox

import (
	"testing"
	"testing/synctest"

	"github.com/yurt-sandbox/yurt/internal/cgroup"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
)

func TestASlotLendsItsAllocationUntilItIsClaimed(t *testing.T) {
	h := bare(t, nodeapi.Running).host
	h.disks = &disks{}
	synctest.Test(t, func(t *testing.T) {
		slot := h.newSandbox(record{State: nodeapi.Warm, Spec: Spec{Pool: "pool", VCPUs: 2, CPUMHz: 700, Cores: "3", MemoryMB: 512}})
		defer slot.endLife()
		ctx, cancel := slot.untilClaimed()
		defer cancel()
		if got, want := slot.room(ctx, "acme").Limits, (cgroup.Limits{CPUShares: 700, CPUs: 2.5, Cores: "3", MemoryMiB: 512}); got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
		if synctest.Wait(); ctx.Err() != nil {
			t.Error("a warm slot lends nothing")
		}
		close(slot.claimed)
		if synctest.Wait(); ctx.Err() == nil {
			t.Error("the boot goes on beside the sandbox")
		}
	})
}
