// Package snapshot lets a test forge the store's copy of a tag, as one who can write to the store could.
package snapshot

import (
	"context"

	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

// Tag is the copy of a tag.
type Tag = snapshot.Tag

// Store is a stack's snapshot store.
type Store struct{ store *snapshot.Store }

// Open returns the store at a path.
func Open(ctx context.Context, path string) (Store, error) {
	store, err := snapshot.Open(ctx, path)
	return Store{store}, err
}

// Shelf returns a tenant's builds.
func (s Store) Shelf(tenant string) *snapshot.Builds { return s.store.Repository(tenant).Builds }
