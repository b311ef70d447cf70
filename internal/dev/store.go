//go:build linux

package dev

import (
	"context"
	"errors"
	"fmt"
	"strings"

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
