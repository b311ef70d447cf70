// Package repair mends Nomad's records from the store after a restore. `yurt store` runs it, and docs/operating/backup.md has the procedure.
package repair

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/control/nomadvar"
	"github.com/yurt-sandbox/yurt/internal/control/pause"
	"github.com/yurt-sandbox/yurt/internal/control/records"
	"github.com/yurt-sandbox/yurt/internal/control/tracker"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/sorted"
)

// Repair mends what Nomad holds of one tenant, from the store. It is for an
// operator's commands, so it reaches no node. It is safe while the API runs.
type Repair struct {
	Tenant     string
	Repository *snapshot.Repository
	Nomad      *nomad.Client
	Records    *records.Mirror
	Tracker    *tracker.Tracker
	Pauser     *pause.Controller
}

// recorded returns the ids of the sandboxes that have a record, in order.
func (p *Repair) recorded(ctx context.Context) (ids []string, _ error) {
	// A list leaves out, without an error, what the token may not see. A read is refused.
	if _, err := p.Records.Read(ctx, p.Tenant, "none"); err != nil {
		return nil, err
	}
	variables, _, err := p.Nomad.Variables().PrefixList(records.Prefix, nomadcall.Query(ctx, p.Tenant))
	for _, v := range variables {
		ids = append(ids, strings.TrimPrefix(v.Path, records.Prefix))
	}
	slices.Sort(ids)
	return ids, nomadcall.Failure(err, "list records")
}

// adoptedTimeout is what a resume gives an adopted sandbox by default.
const adoptedTimeout = time.Hour

// Orphan is a pool's sandbox that has saved state and no record, and is not known to have ended.
type Orphan struct {
	ID     string `json:"id"`
	Tenant string `json:"tenant"`
	// Paused is false if its last VM left no pause. That may still be running.
	Paused bool `json:"paused"`
	// Snapshot is where it would resume, and SavedAt when that was taken.
	Snapshot string    `json:"snapshot"`
	SavedAt  time.Time `json:"saved_at"`
	Pool     string    `json:"pool"`
	Template string    `json:"template"`
}

// orphan judges a sandbox that has no record. It returns the record that would adopt it.
func (p *Repair) orphan(ctx context.Context, id string) (_ Orphan, _ lifecycle.Record, found bool, err error) {
	var t lifecycle.Trail
	if t, err = p.Repository.Markers.Trail(ctx, id); err != nil || t.Ended() {
		return Orphan{}, lifecycle.Record{}, false, err
	}
	history, err := p.Repository.Snapshots.List(ctx, id)
	if err != nil {
		return Orphan{}, lifecycle.Record{}, false, err
	}
	snapshot.AddSnapshots(&t, history)
	pause := t.Standing()
	// Kept snapshots alone make no orphan: they outlast an ended sandbox, and the note of its end too.
	lives := t.Pause.Snapshot != "" || slices.ContainsFunc(history, func(info snapshot.Info) bool { return !info.Kept })
	var at snapshot.Info
	for _, id := range []string{t.Newest.ID, pause.Snapshot} {
		if i := slices.IndexFunc(history, func(info snapshot.Info) bool { return info.ID == id }); i >= 0 {
			at = history[i]
		}
	}
	m := at.Machine
	if !lives || m.Pool == "" { // a job's own sandbox never has a record
		return Orphan{}, lifecycle.Record{}, false, nil
	}
	r := lifecycle.Adopted(lifecycle.Record{
		ID: id, Tenant: p.Tenant, StartedAt: time.Now().UTC(), Timeout: adoptedTimeout,
		Pool: m.Pool, Template: snapshot.ShortReference(m.Template), VCPUs: m.VCPUs, MemoryMiB: m.MemoryMB, DiskMiB: m.DiskMB, VMM: m.VMM,
	}, pause)
	return Orphan{
		ID: id, Tenant: p.Tenant, Paused: pause == t.Pause && t.Generation() == pause.Generation,
		Snapshot: pause.Snapshot, SavedAt: at.Time, Pool: r.Pool, Template: r.Template,
	}, r, true, nil
}

// Orphans lists the tenant's sandboxes that Adopt would accept, by id.
func (p *Repair) Orphans(ctx context.Context) (orphans []Orphan, _ error) {
	stored, err := p.Repository.Sandboxes(ctx)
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
		if orphan, _, found, err := p.orphan(ctx, id); err != nil {
			return nil, err
		} else if found {
			orphans = append(orphans, orphan)
		}
	}
	return orphans, nil
}

// Adopt gives an orphan a record, as a paused sandbox with private ports that only admins see.
func (p *Repair) Adopt(ctx context.Context, id string) error {
	noOrphan := fault.New(fault.NotFound, "tenant %q has no orphan %.64q; `yurt store orphans` lists them", p.Tenant, id)
	if !snapshot.ValidSandbox(id) {
		return noOrphan
	}
	hasRecord := fault.New(fault.Conflict, "sandbox %s has a record, so it is no orphan", id)
	if existing, err := p.Records.Read(ctx, p.Tenant, id); err != nil {
		return err
	} else if existing.Index != 0 {
		return hasRecord
	}
	_, r, found, err := p.orphan(ctx, id)
	if err != nil || !found {
		return cmp.Or(err, noOrphan)
	}
	// The API serves a record only if a mark in the tenant's own repository vouches for it.
	if err := p.Tracker.MarkDied(ctx, r, r.Pause); err != nil {
		return err
	}
	defer p.Records.Flush(ctx)
	if err = p.Tracker.Insert(ctx, r); errors.Is(err, nomadvar.ErrChanged) {
		return hasRecord
	}
	return err
}

// RevokeAgain deletes the API keys that the store knows to have been revoked, and returns them.
func (p *Repair) RevokeAgain(ctx context.Context) (keys []auth.Key, _ error) {
	revoked, err := p.Repository.Revoked(ctx)
	if err != nil {
		return nil, err
	}
	byPath, unread := auth.StoredKeys(ctx, p.Nomad, p.Tenant)
	for path, key := range sorted.Map(byPath) {
		if !revoked(key.ID) {
			continue
		}
		if _, err := p.Nomad.Variables().Delete(path, nomadcall.Write(ctx, p.Tenant)); err != nil {
			return keys, nomadcall.Failure(err, "delete a key")
		}
		keys = append(keys, key)
	}
	return keys, unread
}

// UpdateRecords brings each record that is behind the store up to date, and tells report what it has done.
func (p *Repair) UpdateRecords(ctx context.Context, report func(id, done string)) error {
	defer p.Records.Flush(ctx)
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
	stored, err := p.Records.StoredRow(ctx, p.Tenant, id)
	if err != nil {
		return "", err
	}
	t, err := pause.ReadTrail(ctx, p.Repository, *stored.Value)
	if err != nil {
		return "", err
	}
	switch r, changed, err := p.Pauser.ApplyTrail(ctx, *stored.Value, t); {
	case err != nil:
		return "", err
	case changed && r.State() == lifecycle.Ended:
		return "has ended, because " + r.Ending.Reason, nil
	case changed && r.Starting():
		return "was resumed since; the API asks its node", nil
	case changed:
		return "is paused at " + r.Pause.Snapshot, nil
	case r.State() != lifecycle.Paused || t.Pause.Snapshot != "":
		return "", nil
	}
	// The sandbox may have ended so long ago that the note of its end has expired. Erase only the record: if the store's data
	// turns up after all, it is kept and shows as an orphan.
	if _, err := p.Repository.Snapshots.Get(ctx, stored.Value.Pause.Snapshot); fault.CodeOf(err) != fault.SnapshotNotFound {
		return "", err
	}
	if err := p.Tracker.CheckStore(ctx, *stored.Value); err != nil {
		return "", err
	}
	if err := p.Records.Erase(ctx, stored); err != nil {
		return "", err
	}
	return "has no pause in the store any more; its record is removed", nil
}
