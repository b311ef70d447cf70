package claim

import (
	"context"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/control/pool"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
)

// leaveBootEvery is about how long the leader takes to stop the boots that are too many. A slot that no create waits
// for counts towards no quota, so a tenant must not be able to leave them faster than that.
const leaveBootEvery = 15 * time.Second

// leaveBooting reports whether the slot of a search whose caller has left is to stay, because it is booting its template.
// That may take longer than the caller ever waits. The retry finds the slot like any other, and the leader ends it if none comes.
func (s *search) leaveBooting(ctx context.Context) bool {
	if ctx.Err() == nil || s.order.NoRetry || s.job == (cluster.JobID{}) {
		return false
	}
	ctx, cancel := nomadcall.Detach(ctx)
	defer cancel()
	alloc, _ := s.claimer.Jobs.AllocOf(ctx, s.job) // if either call fails, the slot is withdrawn
	if alloc == nil {
		return false
	}
	slots, _ := s.claimer.Nodes.List(ctx, alloc.NodeID)
	if !slices.ContainsFunc(slots, func(vm nodeapi.Sandbox) bool { return vm.AllocID == alloc.ID && vm.Booting }) {
		return false
	}
	limiter, _ := s.claimer.leftBoots.LoadOrStore(s.job.Tenant, rate.NewLimiter(rate.Every(leaveBootEvery), pool.MaxLeftBoots))
	return limiter.(*rate.Limiter).Allow()
}
