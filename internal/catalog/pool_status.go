package catalog

import (
	"cmp"
	"context"
	"slices"

	"github.com/yurt-sandbox/yurt/internal/fault"
)

const (
	// A pool's hit rate is that of its last recentStarts, as far as they are among the tenant's last events.
	recentStarts   = 100
	recentSegments = 64
)

// PoolStatus is a pool as Nomad, its nodes and its tenant's events show it.
type PoolStatus struct {
	Name  string
	Shape Shape
	// Problem says why the job cannot serve as a pool.
	Problem string
	// Wanted is how many slots it keeps warm. Warm, Starting, Unplaced and Unreachable count those that are not claimed.
	Wanted, Warm, Starting, Unplaced, Unreachable int
	Claimed                                       int
	// Starts are its recent ones, the newest first.
	Starts []Event
}

// Pools returns a tenant's pools, by name.
func (c *Catalog) Pools(ctx context.Context, tenant string) ([]PoolStatus, error) {
	s, err := c.surveys.get(ctx)
	if err != nil {
		return nil, err
	}
	pools := s.statusOf(tenant)
	if err := c.addStarts(ctx, tenant, pools); err != nil {
		return nil, err
	}
	var sorted []PoolStatus
	for _, p := range pools {
		sorted = append(sorted, *p)
	}
	slices.SortFunc(sorted, func(a, b PoolStatus) int { return cmp.Compare(a.Name, b.Name) })
	return sorted, nil
}

func (s *survey) statusOf(tenant string) map[string]*PoolStatus {
	pools := map[string]*PoolStatus{}
	for id, p := range s.pools {
		if id.tenant == tenant {
			pools[id.name] = &PoolStatus{Name: id.name, Shape: p.shape, Problem: p.problem, Wanted: p.warm}
		}
	}
	for _, sl := range s.slots {
		status := pools[sl.pool]
		if status == nil || sl.tenant != tenant {
			continue
		}
		// A slot of another size or of an earlier revision is of no use to the pool's next create.
		own := (&pool{kind: sl.kind}).jobRevision() == s.pools[jobID{tenant, sl.pool}].revision
		switch {
		case sl.stage == stageClaiming || sl.stage == stageClaimed:
			status.Claimed++
		case !own:
		case sl.stage == stageWarm:
			status.Warm++
		case sl.stage == stageStarting || sl.stage == stagePreparing:
			status.Starting++
		case sl.stage == stageUnplaced:
			status.Unplaced++
		case sl.stage == stageSilent:
			status.Unreachable++
		}
	}
	return pools
}

// addStarts goes back through the tenant's events until each pool has its recent starts.
func (c *Catalog) addStarts(ctx context.Context, tenant string, pools map[string]*PoolStatus) error {
	head, err := c.readLedger(ctx, tenant)
	if err != nil {
		return err
	}
	lacking := len(pools)
	for back := uint64(0); lacking > 0 && back <= min(head.value.Sealed, recentSegments); back++ {
		events, err := c.eventsOf(ctx, tenant, head.value, head.value.Sealed-back)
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
