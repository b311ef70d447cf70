package build

import (
	"context"
	"errors"

	"github.com/yurt-sandbox/yurt/internal/control/chores"
	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/control/nomadvar"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/hexid"
)

// StartsPrefix holds a Variable for each build that is being started, since the store has no check-and-set.
const StartsPrefix = "yurt/build-starts/"

// StartingBuild runs start under a lock on the build, across replicas. It gives fault.Conflict if the lock is taken.
func (s *Service) StartingBuild(ctx context.Context, tenant, id string, start func() error) error {
	at := nomadvar.Path{Namespace: tenant, Name: StartsPrefix + id}
	index, err := nomadvar.Save(ctx, s.Nomad, at, 0, chores.Chore{Nonce: hexid.Random(8)})
	if errors.Is(err, nomadvar.ErrChanged) {
		return fault.New(fault.Conflict, "build %s is already being started", id)
	} else if err != nil {
		return err
	}
	defer func() {
		ctx, cancel := nomadcall.Detach(ctx)
		defer cancel()
		if err := nomadvar.Erase(ctx, s.Nomad, at, index); err != nil {
			s.Log.Warn("a build's start stays in Nomad", "build", id, "error", err)
		}
	}()
	return start()
}
