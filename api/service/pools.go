package service

import (
	"context"
	"slices"

	"github.com/yurt-sandbox/yurt/internal/catalog"
	"github.com/yurt-sandbox/yurt/internal/fault"
)

// Pool is the status of a pool. Its counts are the whole pool's, and its starts those that the caller sees.
type Pool = catalog.PoolStatus

// Pools returns the pools that the caller may use, by name.
func (s *Service) Pools(ctx context.Context, c Caller) ([]Pool, error) {
	pools, err := s.catalog.Pools(ctx, c.Tenant)
	pools = slices.DeleteFunc(pools, func(p Pool) bool { return !c.HasPool(p.Name) })
	for i := range pools {
		pools[i].Starts = slices.DeleteFunc(pools[i].Starts, func(e Event) bool { return !c.Sees(e.KeyID, e.Pool) })
	}
	return pools, err
}

// Pool returns one of them.
func (s *Service) Pool(ctx context.Context, c Caller, name string) (Pool, error) {
	pools, err := s.Pools(ctx, c)
	if err != nil {
		return Pool{}, err
	}
	if i := slices.IndexFunc(pools, func(p Pool) bool { return p.Name == name }); i >= 0 {
		return pools[i], nil
	}
	return Pool{}, fault.New(fault.NotFound, "there is no pool %.100q; `yurt pool list` shows the pools", name)
}
