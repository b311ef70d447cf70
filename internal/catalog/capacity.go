package catalog

import (
	"context"
	"errors"
	"time"

	nomad "github.com/hashicorp/nomad/api"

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

// measureRoom keeps the gauge of free capacity current, until ctx ends.
func (c *Catalog) measureRoom(ctx context.Context) {
	defer freeSandboxes.Clear()
	for pause := time.Second; wait.For(ctx, pause) == nil; {
		began := time.Now()
		free, err := c.freeCapacity(ctx)
		if err != nil && ctx.Err() == nil {
			c.log.Warn("measuring free capacity", "error", err)
		}
		// A pool that could not be measured has no value, since an autoscaler would act on an old one.
		freeSandboxes.Replace(func(add telemetry.Add) {
			for id, count := range free {
				add(float64(count), id.tenant, id.name)
			}
		})
		pause = min(max(measureEvery, restFactor*time.Since(began)), 2*time.Minute)
	}
}

// freeCapacity counts, for each pool, how many sandboxes could start if no other pool's did.
func (c *Catalog) freeCapacity(ctx context.Context) (map[jobID]int, error) {
	s, err := c.surveys.get(ctx)
	if err != nil {
		return nil, err
	}
	slots, hosts := map[jobID]int{}, c.hosts.cached()
	for _, sl := range s.slots {
		if sl.free() && !sl.ordered() && hosts[sl.nodeID].open() {
			slots[jobID{sl.tenant, sl.pool}]++
		}
	}
	free := map[jobID]int{}
	var errs []error
	for id, p := range s.pools {
		if p.problem != "" {
			continue
		}
		room, err := c.roomFor(ctx, p)
		if errs = append(errs, err); err == nil {
			free[id] = slots[id] + room
		}
	}
	return free, errors.Join(errs...)
}

// roomFor asks Nomad's scheduler, in a dry run, how many of a pool's slots it could place. Only that
// knows constraints, quotas, and the allocations of namespaces that the API may not read.
func (c *Catalog) roomFor(ctx context.Context, p *pool) (int, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*callTimeout)
	defer cancel()
	job, name := convert[*nomad.Job](p.job), p.pool+"/capacity"
	group := job.TaskGroups[0]
	job.ID, job.Name, job.ParameterizedJob, group.Count = &name, &name, nil, new(maxRoom)
	// These change no count, and make the scheduler score every node for each placement.
	job.Affinities, job.Spreads, group.Affinities, group.Spreads = nil, nil, nil, nil
	plan, _, err := c.nomad.Jobs().Plan(job, false, write(ctx, p.tenant))
	if err != nil {
		return 0, nomadFailure(err, "plan "+name)
	}
	room := maxRoom
	for _, failed := range plan.FailedTGAllocs {
		room -= 1 + failed.CoalescedFailures
	}
	return room, nil
}
