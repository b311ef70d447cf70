package snapshot

import "github.com/yurt-sandbox/yurt/internal/fault"

// ErrNoStore says how to give the API a store. An API without one has a nil *Store.
var ErrNoStore = fault.New(fault.Unsupported, "the API has no snapshot store; start `yurt api` with --store, and give it the location that the nodes have")

// TenantRepository is Repository, but gives ErrNoStore for a nil store.
func (s *Store) TenantRepository(tenant string) (*Repository, error) {
	if s == nil {
		return nil, ErrNoStore
	}
	return s.Repository(tenant), nil
}

// SharedRepository is Shared, but gives ErrNoStore for a nil store.
func (s *Store) SharedRepository() (*Repository, error) {
	if s == nil {
		return nil, ErrNoStore
	}
	return s.Shared(), nil
}
