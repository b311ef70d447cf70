package sandboxes

import (
	"context"

	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/control/tracker"
)

func (s *Service) listEnded(ctx context.Context, c auth.Caller, r ListRequest) (Page, error) {
	safe, err := s.Safes.Own(ctx, c)
	if err != nil {
		return Page{}, err
	}
	history, err := s.Tracker.History(ctx, c.Tenant, safe)
	if err != nil {
		return Page{}, err
	}
	entries := make([]tracker.Entry, len(history))
	for i, record := range history {
		entries[i].Record = record
	}
	return r.page(visible(c, entries))
}

// deleteRemains deletes the snapshots that a sandbox's end has spared. If there are none, it returns notFound.
func (s *Service) deleteRemains(ctx context.Context, c auth.Caller, id string, notFound error) error {
	r, err := s.Tracker.LookupEnded(ctx, c, id)
	repo, noStore := s.Store.TenantRepository(c.Tenant)
	if err != nil || noStore != nil || r.KeptUntil().IsZero() {
		return notFound
	}
	count, err := repo.Snapshots.DeleteUnkept(ctx, id)
	if count == 0 && err == nil {
		return notFound
	}
	s.Chores.CollectSoon(ctx, c.Tenant)
	return err
}
