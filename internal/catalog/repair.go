package catalog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

// Repair mends what Nomad holds of one tenant, from the store. It is for an
// operator's commands, so it reaches no node. It is safe while the API runs.
type Repair struct {
	catalog *Catalog
	shelf   *snapshot.Shelf
	tenant  string
}

// NewRepair takes an installation that has passed CheckOwner.
func NewRepair(i *Installation, tenant string) *Repair {
	return &Repair{New(i.Nomad, nil, i.Store, slog.New(slog.DiscardHandler)), i.Store.Shelf(tenant), tenant}
}

// recorded returns the ids of the sandboxes that have a record, in order.
func (p *Repair) recorded(ctx context.Context) (ids []string, _ error) {
	// A list leaves out, without an error, what the token may not see. A read is refused.
	if _, err := p.catalog.records.read(ctx, p.tenant, "none"); err != nil {
		return nil, err
	}
	variables, _, err := p.catalog.nomad.Variables().PrefixList(recordsPrefix, query(ctx, p.tenant))
	for _, v := range variables {
		ids = append(ids, strings.TrimPrefix(v.Path, recordsPrefix))
	}
	slices.Sort(ids)
	return ids, nomadFailure(err, "list records")
}

// Orphans lists the tenant's, by id.
func (p *Repair) Orphans(ctx context.Context) (orphans []Orphan, _ error) {
	stored, err := p.shelf.Sandboxes(ctx)
	if err != nil {
		return nil, err
	}
	recorded, err := p.recorded(ctx)
	if err != nil {
		return nil, err
	}
	for _, id := range stored {
		if _, has := slices.BinarySearch(recorded, id); has {
			continue
		}
		if orphan, _, found, err := orphanIn(ctx, p.shelf, p.tenant, id); err != nil {
			return nil, err
		} else if found {
			orphans = append(orphans, orphan)
		}
	}
	return orphans, nil
}

// Adopt gives an orphan a record, as a paused sandbox with private ports that only admins see.
func (p *Repair) Adopt(ctx context.Context, id string) error {
	noOrphan := fault.New(fault.NotFound, "tenant %q has no orphan %.64q; `yurt store orphans` lists them", p.tenant, id)
	if !ValidID(id) {
		return noOrphan
	}
	hasRecord := fault.New(fault.Conflict, "sandbox %s has a record, so it is no orphan", id)
	if existing, err := p.catalog.records.read(ctx, p.tenant, id); err != nil {
		return err
	} else if existing.index != 0 {
		return hasRecord
	}
	_, r, found, err := orphanIn(ctx, p.shelf, p.tenant, id)
	if err != nil || !found {
		return cmp.Or(err, noOrphan)
	}
	// The API serves a record only if a mark in the tenant's own shelf vouches for it.
	if err := p.catalog.markDied(ctx, r); err != nil {
		return err
	}
	defer p.catalog.records.flush(ctx)
	if err = p.catalog.Insert(ctx, r); errors.Is(err, errChanged) {
		return hasRecord
	}
	return err
}

// RevokeAgain deletes the API keys that the store knows to have been revoked, and returns them.
func (p *Repair) RevokeAgain(ctx context.Context) (keys []Key, _ error) {
	revoked, err := p.shelf.Revoked(ctx)
	if err != nil {
		return nil, err
	}
	byPath, unread := storedKeys(ctx, p.catalog.nomad, p.tenant)
	for path, key := range byPath {
		if !revoked(key.ID) {
			continue
		}
		if _, err := p.catalog.nomad.Variables().Delete(path, write(ctx, p.tenant)); err != nil {
			return keys, nomadFailure(err, "delete a key")
		}
		keys = append(keys, key)
	}
	return keys, unread
}

// UpdateRecords brings each record that is behind the store up to date, and tells report what it has done.
func (p *Repair) UpdateRecords(ctx context.Context, report func(id, done string)) error {
	defer p.catalog.records.flush(ctx)
	ids, err := p.recorded(ctx)
	errs := []error{err}
	for _, id := range ids {
		done, err := p.updateRecord(ctx, id)
		if err != nil && fault.CodeOf(err) != fault.SandboxNotFound {
			errs = append(errs, fmt.Errorf("sandbox %s: %w", id, err))
		} else if done != "" {
			report(id, done)
		}
	}
	return errors.Join(errs...)
}

func (p *Repair) updateRecord(ctx context.Context, id string) (done string, _ error) {
	stored, err := p.catalog.storedRow(ctx, p.tenant, id)
	if err != nil {
		return "", err
	}
	t, err := readTrail(ctx, p.shelf, *stored.value)
	if err != nil {
		return "", err
	}
	switch r, changed, err := p.catalog.applyTrail(ctx, *stored.value, t); {
	case err != nil:
		return "", err
	case changed && r.State == Ended:
		return "has ended, because " + r.Ending.Reason, nil
	case changed && r.starting():
		return "was resumed since; the API asks its node", nil
	case changed:
		return "is paused at " + r.Pause.Snapshot, nil
	case r.State != Paused || t.Pause.Snapshot != "":
		return "", nil
	}
	// The note of an end is not kept for ever. Only the record goes, so if the
	// store's data turns up after all, it is kept and makes an orphan.
	if _, err := p.shelf.Get(ctx, stored.value.Pause.Snapshot); fault.CodeOf(err) != fault.SnapshotNotFound {
		return "", err
	}
	if err := p.catalog.checkStore(ctx, *stored.value); err != nil {
		return "", err
	}
	if err := p.catalog.records.erase(ctx, stored); err != nil {
		return "", err
	}
	return "has no pause in the store any more; its record is removed", nil
}
