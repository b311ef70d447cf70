package v1

import (
	"github.com/yurt-sandbox/yurt/api/internal/rest"
	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/internal/control/checks"
	"github.com/yurt-sandbox/yurt/internal/control/poolstatus"
)

// statusAPI reports on the installation: its pools, and whether its parts answer.
type statusAPI struct {
	monitor *poolstatus.Monitor
	checker *checks.Checker
}

func (a statusAPI) listPools(c call) error {
	pools, err := a.monitor.List(c.Context(), c.caller)
	return c.reply(model.PoolList{Pools: rest.Map(pools, poolOf)}, err)
}

func (a statusAPI) getPool(c call) error {
	p, err := a.monitor.Get(c.Context(), c.caller, c.PathValue("pool"))
	pool := poolOf(p)
	pool.RecentStarts = rest.Map(p.Starts, eventOf)
	return c.reply(pool, err)
}

func poolOf(p poolstatus.Status) model.Pool {
	pool := model.Pool{
		Name: p.Name, Template: p.Shape.Template, VCPUs: p.Shape.VCPUs, MemoryMB: p.Shape.MemoryMiB, DiskMB: p.Shape.DiskMiB, Problem: p.Problem,
		Wanted: p.Wanted, Warm: p.Warm, Starting: p.Starting, Unplaced: p.Unplaced, Unreachable: p.Unreachable, Claimed: p.Claimed,
		Starts: len(p.Starts),
	}
	for _, start := range p.Starts {
		if start.ColdReason == "" {
			pool.WarmStarts++
		}
	}
	return pool
}

func (a statusAPI) check(c call) error {
	checks := rest.Map(a.checker.Run(c.Context(), c.caller), func(check checks.Check) model.Check {
		return model.Check{Name: check.Name, Detail: check.Detail, Code: string(check.Code)}
	})
	return c.reply(checks, nil)
}
