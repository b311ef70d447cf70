package repair

import (
	"context"
	"slices"
	"time"

	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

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

// orphanIn judges a sandbox that has no record. It returns the record that would adopt it.
func orphanIn(ctx context.Context, repo *snapshot.Repository, tenant, id string) (_ Orphan, _ lifecycle.Record, found bool, err error) {
	var t lifecycle.Trail
	if t, err = repo.Markers.Trail(ctx, id); err != nil || t.Ended() {
		return Orphan{}, lifecycle.Record{}, false, err
	}
	history, err := repo.Snapshots.List(ctx, id)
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
		ID: id, Tenant: tenant, StartedAt: time.Now().UTC(), Timeout: adoptedTimeout,
		Pool: m.Pool, Template: snapshot.ShortReference(m.Template), VCPUs: m.VCPUs, MemoryMiB: m.MemoryMB, DiskMiB: m.DiskMB, VMM: m.VMM,
	}, pause)
	return Orphan{
		ID: id, Tenant: tenant, Paused: pause == t.Pause && t.Generation() == pause.Generation,
		Snapshot: pause.Snapshot, SavedAt: at.Time, Pool: r.Pool, Template: r.Template,
	}, r, true, nil
}
