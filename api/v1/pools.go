package v1

import (
	"net/http"

	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/internal/control/pool"
)

func (s *server) ListPools(w http.ResponseWriter, r *http.Request) {
	pools, err := s.plane.Monitor.List(r.Context(), caller(r))
	reply(w, r, model.PoolList{Pools: convert(pools, poolOf)}, err)
}

func (s *server) GetPool(w http.ResponseWriter, r *http.Request, name string) {
	p, err := s.plane.Monitor.Get(r.Context(), caller(r), name)
	pool := poolOf(p)
	pool.RecentStarts = convert(p.Starts, eventOf)
	reply(w, r, pool, err)
}

func poolOf(p pool.Status) model.Pool {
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
