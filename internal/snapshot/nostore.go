package snapshot

import "github.com/yurt-sandbox/yurt/internal/fault"

// ErrNoStore says how to give the API a store. An API without one has a nil *Store.
var ErrNoStore = fault.New(fault.Unsupported, "the API has no snapshot store; start `yurt api` with --store, and give it the location that the nodes have")

// TenantShelf is Shelf, but gives ErrNoStore for a nil store.
func (s *Store) TenantShelf(tenant string) (*Shelf, error) {
	if s == nil {
		return nil, ErrNoStore
	}
	return s.Shelf(tenant), nil
}

// SharedShelf is Shared, but gives ErrNoStore for a nil store.
func (s *Store) SharedShelf() (*Shelf, error) {
	if s == nil {
		return nil, ErrNoStore
	}
	return s.Shared(), nil
}
