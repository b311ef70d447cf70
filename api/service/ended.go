package service

import (
	"context"
	"time"

	"github.com/yurt-sandbox/yurt/internal/catalog"
)

// endedRecord finds one of the caller's sandboxes that has ended.
func (s *Service) endedRecord(ctx context.Context, c Caller, id string) (catalog.Record, error) {
	r, found, err := s.catalog.FindEnded(ctx, c.Tenant, id)
	if err == nil && (!found || !c.Sees(r.KeyID, r.Pool) || r.Building != "") {
		return catalog.Record{}, catalog.NotFound(id)
	}
	return r, err
}

func (s *Service) listEnded(ctx context.Context, c Caller, r ListRequest) (Page, error) {
	safe, err := s.ownSafe(ctx, c)
	if err != nil {
		return Page{}, err
	}
	history, err := s.catalog.History(ctx, c.Tenant, safe)
	if err != nil {
		return Page{}, err
	}
	entries := make([]catalog.Entry, len(history))
	for i, record := range history {
		entries[i].Record = record
	}
	return r.page(c.visible(entries))
}

// deleteRemains deletes the snapshots that a sandbox's end has spared. If there are none, it returns notFound.
func (s *Service) deleteRemains(ctx context.Context, c Caller, id string, notFound error) error {
	r, err := s.endedRecord(ctx, c, id)
	shelf, noStore := s.catalog.Shelf(c.Tenant)
	if err != nil || noStore != nil || r.KeptUntil().IsZero() {
		return notFound
	}
	count, err := shelf.DeleteUnkept(ctx, id)
	if count == 0 && err == nil {
		return notFound
	}
	s.catalog.CollectSoon(ctx, c.Tenant)
	return err
}

// addExpiries dates the unnamed snapshots of sandboxes that have ended.
func (s *Service) addExpiries(ctx context.Context, c Caller, snapshots []Snapshot) {
	dates := map[string]time.Time{}
	for i, found := range snapshots {
		if found.Kept {
			continue
		}
		if _, known := dates[found.Sandbox]; !known {
			dates[found.Sandbox] = s.catalog.SparedUntil(ctx, c.Tenant, found.Sandbox)
		}
		snapshots[i].KeptUntil = dates[found.Sandbox]
	}
}
