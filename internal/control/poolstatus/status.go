// Package poolstatus reports how full the pools are, and how much more would fit.
package poolstatus

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/control/events"
	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/control/pool"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/sorted"
	"github.com/yurt-sandbox/yurt/internal/spec"
	"github.com/yurt-sandbox/yurt/internal/telemetry"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

type Monitor struct {
	Nomad   *nomad.Client
	Nodes   *cluster.Nodes
	Pools   *pool.Pools
	Ledgers *events.Ledgers
	Log     *slog.Logger
}

// List returns the pools that the caller may use, by name.
func (mo *Monitor) List(ctx context.Context, c auth.Caller) ([]Status, error) {
	pools, err := mo.Statuses(ctx, c.Tenant)
	pools = slices.DeleteFunc(pools, func(p Status) bool { return !c.HasPool(p.Name) })
	for i := range pools {
		pools[i].Starts = slices.DeleteFunc(pools[i].Starts, func(e lifecycle.Event) bool { return !c.Sees(e.KeyID, e.Pool) })
	}
	return pools, err
}

// Get returns one pool. A pool that the caller may not use looks like one that does not exist.
func (mo *Monitor) Get(ctx context.Context, c auth.Caller, name string) (Status, error) {
	pools, err := mo.List(ctx, c)
	if err != nil {
		return Status{}, err
	}
	if i := slices.IndexFunc(pools, func(p Status) bool { return p.Name == name }); i >= 0 {
		return pools[i], nil
	}
	return Status{}, fault.New(fault.NotFound, "there is no pool %.100q; `yurt pool list` shows the pools", name)
}

const (
	// A pool's hit rate covers its last recentStarts starts, as far as the tenant's last recentSegments of events hold them.
	recentStarts   = 100
	recentSegments = 64
)

// Status is a pool as Nomad, its nodes and its tenant's events show it.
type Status struct {
	Name  string
	Shape spec.Shape
	// Problem says why the job cannot serve as a pool.
	Problem string
	// Wanted is how many slots it keeps warm. Warm, Starting, Unplaced and Unreachable count those that are not claimed.
	Wanted, Warm, Starting, Unplaced, Unreachable int
	Claimed                                       int
	// Starts are its recent ones, the newest first.
	Starts []lifecycle.Event
}

func (mo *Monitor) Statuses(ctx context.Context, tenant string) ([]Status, error) {
	s, err := mo.Pools.Overview.Get(ctx)
	if err != nil {
		return nil, err
	}
	pools := statusOf(s, tenant)
	if err := mo.addStarts(ctx, tenant, pools); err != nil {
		return nil, err
	}
	var all []Status
	for _, p := range sorted.Map(pools) {
		all = append(all, *p)
	}
	return all, nil
}

func statusOf(s *pool.Overview, tenant string) map[string]*Status {
	pools := map[string]*Status{}
	for id, p := range s.Pools {
		if id.Tenant == tenant {
			pools[id.Name] = &Status{Name: id.Name, Shape: p.Shape, Problem: p.Problem, Wanted: p.Warm}
		}
	}
	for _, sl := range s.Slots {
		status := pools[sl.PoolName]
		if status == nil || sl.Tenant != tenant {
			continue
		}
		// A slot of another size or of an earlier revision is of no use to the pool's next create.
		own := sl.JobRevision() == s.Pools[cluster.JobID{Tenant: tenant, Name: sl.PoolName}].Revision
		switch {
		case sl.Stage == cluster.StageClaiming || sl.Stage == cluster.StageClaimed:
			status.Claimed++
		case !own:
		case sl.Stage == cluster.StageWarm:
			status.Warm++
		case sl.Stage == cluster.StageStarting || sl.Stage == cluster.StagePreparing:
			status.Starting++
		case sl.Stage == cluster.StageUnplaced:
			status.Unplaced++
		case sl.Stage == cluster.StageSilent:
			status.Unreachable++
		}
	}
	return pools
}

// addStarts goes back through the tenant's events until each pool has its recent starts.
func (mo *Monitor) addStarts(ctx context.Context, tenant string, pools map[string]*Status) error {
	head, err := mo.Ledgers.Read(ctx, tenant)
	if err != nil {
		return err
	}
	lacking := len(pools)
	for back := uint64(0); lacking > 0 && back <= min(head.Value.Sealed, recentSegments); back++ {
		events, err := mo.Ledgers.EventsOf(ctx, tenant, head.Value, head.Value.Sealed-back)
		if fault.CodeOf(err) == fault.EventsExpired {
			return nil
		} else if err != nil {
			return err
		}
		for _, e := range slices.Backward(events) {
			if p := pools[e.Pool]; p != nil && e.Type.Starts() && len(p.Starts) < recentStarts {
				if p.Starts = append(p.Starts, e); len(p.Starts) == recentStarts {
					lacking--
				}
			}
		}
	}
	return nil
}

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
