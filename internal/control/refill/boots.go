package refill

import (
	"cmp"
	"slices"
	"time"

	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/control/pool"
	"github.com/yurt-sandbox/yurt/internal/spec"
)

// retryWithin is how long a slot that has booted its template waits for its create to be tried again.
// The snapshot stays on the node after that, but Nomad may put the next slot on another.
const retryWithin = time.Minute

// noteLeftBoots chooses the slots to keep among those that creates have left while they booted their templates:
// for each tenant, the oldest of those that still boot, and then of those that have finished.
func (rf *Refiller) noteLeftBoots(s *pool.Overview) {
	var booting, booted []*pool.Slot
	for id, sl := range s.Slots {
		switch {
		case !sl.Free() || !sl.Ordered() || sl.Reserved() || s.Pools[cluster.JobID{Tenant: sl.Tenant, Name: sl.PoolName}] == nil:
		case time.Since(time.Unix(0, sl.Job.SubmitTime)) > spec.MaxCreateTime: // the node limits a boot, but not the fetch before it
		case sl.Booting:
			booting = append(booting, sl)
		case rf.leftBoots[id]:
			booted = append(booted, sl)
		}
	}
	rf.leftBoots = map[cluster.JobID]bool{}
	counts := map[string]int{} // by tenant
	for _, slots := range [][]*pool.Slot{booting, booted} {
		slices.SortFunc(slots, func(a, b *pool.Slot) int { return cmp.Compare(a.Job.CreateIndex, b.Job.CreateIndex) })
		for _, sl := range slots {
			if counts[sl.Tenant]++; counts[sl.Tenant] <= pool.MaxLeftBoots {
				rf.leftBoots[sl.ID] = true
			}
		}
	}
}

// graceFor is how long an ordered slot may stay at its stage before it counts as abandoned.
func (rf *Refiller) graceFor(sl *pool.Slot) time.Duration {
	switch {
	case rf.leftBoots[sl.ID] && sl.Stage == cluster.StageWarm:
		return retryWithin
	case rf.leftBoots[sl.ID]:
		return spec.MaxCreateTime
	case sl.Claimable():
		return LookEvery // its create asks the node several times a second
	}
	return orderGrace
}
