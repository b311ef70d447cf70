package v1

import (
	"github.com/yurt-sandbox/yurt/api/internal/rest"
	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/internal/control/poolstatus"
)

type poolAPI struct{ monitor *poolstatus.Monitor }

func (a poolAPI) list(c call) error {
	pools, err := a.monitor.List(c.Context(), c.caller)
	return c.reply(model.PoolList{Pools: rest.Map(pools, poolOf)}, err)
}

func (a poolAPI) get(c call) error {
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
