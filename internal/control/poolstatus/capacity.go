package poolstatus

import (
	"context"
	"errors"
	"time"

	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/control/pool"
	"github.com/yurt-sandbox/yurt/internal/telemetry"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

const (
	measureEvery = 15 * time.Second
	// maxRoom bounds the placements that Nomad tries for one pool, and so what is counted beside its slots.
	maxRoom = 2000
	// restFactor keeps the measuring to a tenth of the time of one of Nomad's cores.
	restFactor = 10
)

var freeSandboxes = telemetry.API.Levels("yurt_pool_free_sandboxes",
	"How many more sandboxes of a pool could run: its free slots, and those that Nomad has room for.", "tenant", "pool")

// MeasureRoom keeps the gauge of free capacity current, until ctx ends.
func (mo *Monitor) MeasureRoom(ctx context.Context) {
	defer freeSandboxes.Clear()
	for pause := time.Second; wait.For(ctx, pause) == nil; {
		began := time.Now()
		free, err := mo.freeCapacity(ctx)
		if err != nil && ctx.Err() == nil {
			mo.Log.Warn("measuring free capacity", "error", err)
		}
		// A pool that could not be measured has no value, since an autoscaler would act on an old one.
		freeSandboxes.Replace(func(add telemetry.Add) {
			for id, count := range free {
				add(float64(count), id.Tenant, id.Name)
			}
		})
		pause = min(max(measureEvery, restFactor*time.Since(began)), 2*time.Minute)
	}
}

// freeCapacity counts, for each pool, how many sandboxes could start if no other pool's did.
func (mo *Monitor) freeCapacity(ctx context.Context) (map[cluster.JobID]int, error) {
	s, err := mo.Pools.Overview.Get(ctx)
	if err != nil {
		return nil, err
	}
	slots, hosts := map[cluster.JobID]int{}, mo.Nodes.Hosts.Cached()
	for _, sl := range s.Slots {
		if sl.Free() && !sl.Ordered() && hosts[sl.NodeID].Open() {
			slots[cluster.JobID{Tenant: sl.Tenant, Name: sl.PoolName}]++
		}
	}
	free := map[cluster.JobID]int{}
	var errs []error
	for id, p := range cluster.ByJob(s.Pools) {
		if p.Problem != "" {
			continue
		}
		room, err := mo.roomFor(ctx, p)
		if errs = append(errs, err); err == nil {
			free[id] = slots[id] + room
		}
	}
	return free, errors.Join(errs...)
}

// roomFor asks Nomad's scheduler, in a dry run, how many of a pool's slots it could place. Only the scheduler
// knows constraints, quotas, and the allocations of namespaces that the API may not read.
func (mo *Monitor) roomFor(ctx context.Context, p *pool.Pool) (int, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*nomadcall.Timeout)
	defer cancel()
	job, name := p.CopyJob(), p.PoolName+"/capacity"
	group := job.TaskGroups[0]
	job.ID, job.Name, job.ParameterizedJob, group.Count = &name, &name, nil, new(maxRoom)
	// These change no count, and make the scheduler score every node for each placement.
	job.Affinities, job.Spreads, group.Affinities, group.Spreads = nil, nil, nil, nil
	plan, _, err := mo.Nomad.Jobs().Plan(job, false, nomadcall.Write(ctx, p.Tenant))
	if err != nil {
		return 0, nomadcall.Failure(err, "plan "+name)
	}
	room := maxRoom
	for _, failed := range plan.FailedTGAllocs {
		room -= 1 + failed.CoalescedFailures
	}
	return room, nil
}
