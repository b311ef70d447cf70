//go:build linux

package dev

import (
	"context"
	"errors"
	"fmt"
	"strings"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/control/installation"
	"github.com/yurt-sandbox/yurt/internal/install"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/snapshot/bucket"
)

// store is where the node and the API find the snapshots. Both run in another directory than the user's.
func (s *stack) store() string {
	switch {
	case s.Store == "":
		return s.dir.path("store")
	case strings.Contains(s.Store, "://"):
		return s.Store
	}
	return absolute(s.Store)
}

// checkStore lists the store, so that a wrong address, bucket or key shows now and not at the first pause.
func (s *stack) checkStore(ctx context.Context) error {
	if s.Store == "" {
		return nil
	}
	if !quotable(s.store()) {
		return errors.New("--store cannot hold braces; in a URL, write them as %7B and %7D")
	}
	store, err := bucket.Open(ctx, s.store())
	if err != nil {
		return err
	}
	if _, err := store.Folders(ctx); err != nil {
		return fmt.Errorf("cannot list the snapshot store %s (S3 needs the bucket to exist, and the AWS_* variables): %w", s.store(), err)
	}
	return nil
}

// claimStore refuses another installation's store here, since the API would say so only in its log.
func (s *stack) claimStore(ctx context.Context, manager *nomad.Client) error {
	store, err := snapshot.Open(ctx, s.store())
	if err != nil {
		return err
	}
	own := installation.Installation{Nomad: manager, Namespace: install.DefaultNamespace, Store: store}
	// The default store lies beside this Nomad's data, so one from an earlier release needs no other proof.
	if owner, err := store.Installation(ctx); s.Store == "" && owner == "" && err == nil {
		id, err := own.ID(ctx)
		if err != nil {
			return err
		}
		return store.SetInstallation(ctx, id)
	}
	if err := own.CheckOwner(ctx); err != nil {
		return fmt.Errorf("--store %s: %w", s.store(), err)
	}
	return nil
}
