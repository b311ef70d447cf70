package api

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/control/installation"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/snapshot/bucket"
	"github.com/yurt-sandbox/yurt/internal/tagindex"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

const (
	// ownerPatience is how long a replica's start waits for a store or a Nomad that hangs.
	ownerPatience = 5 * time.Second
	// adoptWithin leaves time to read every build of a large store.
	adoptWithin = 30 * time.Minute
	ownerRetry  = 2 * time.Second
)

var errNotAdopted = errors.New("the store's templates are not adopted yet")

// openStore returns the store, in which the replica can change nothing unless it belongs to this installation.
// It fails if the store is another's. If that cannot be told yet, the replica starts all the same, since
// running sandboxes do without the store, and openStore goes on asking: it calls refuse if the answer is no.
// Once the answer is yes, it has the index adopt the store's templates, if no replica has before.
func openStore(ctx context.Context, config Config, client *nomad.Client, index *tagindex.Index, log *slog.Logger, refuse func(error)) (*snapshot.Store, error) {
	if config.Store == "" {
		return nil, nil
	}
	objects, err := bucket.OpenWith(ctx, config.Store, config.Vault.StoreKeys)
	if err != nil {
		return nil, fmt.Errorf("open the snapshot store: %w", err)
	}
	own := &installation.Installation{Nomad: client, Namespace: config.namespace(), Store: snapshot.New(objects)}
	check := func(limit, adoptionLimit time.Duration) error {
		checking, cancel := context.WithTimeout(ctx, limit)
		defer cancel()
		if err := own.CheckOwner(checking); err != nil {
			return fmt.Errorf("--store %s: %w", config.Store, err)
		}
		adopting, cancel := context.WithTimeout(ctx, adoptionLimit)
		defer cancel()
		if err := index.AdoptOnce(adopting, own.Store, log); err != nil {
			log.Warn("only the built-in templates can be used until those in the store are adopted", "error", err)
			return errNotAdopted
		}
		return nil
	}
	if err = check(ownerPatience, ownerPatience); fault.CodeOf(err) == fault.Forbidden {
		return nil, err
	} else if err != nil {
		if !errors.Is(err, errNotAdopted) {
			log.Warn("cannot tell yet whether the store is this installation's", "error", err)
		}
		go func() {
			for wait.For(ctx, ownerRetry) == nil {
				if err := check(time.Minute, adoptWithin); err == nil {
					return
				} else if fault.CodeOf(err) == fault.Forbidden {
					refuse(err)
				}
			}
		}()
	}
	return snapshot.New(bucket.Guarded(objects, own.CheckOwner)), nil
}
