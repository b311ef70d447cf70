package catalog

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/node"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

const (
	// AdoptedKey is the KeyID of an adopted sandbox. Nothing says any more who may see it, so only admins do.
	AdoptedKey = "adopted"
	// adoptedTimeout is what a resume gives an adopted sandbox by default.
	adoptedTimeout = time.Hour
	// pauseAskedWithin is how long the keeper waits for a pause. The node goes on with it all the same.
	pauseAskedWithin = time.Second
)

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
func orphanIn(ctx context.Context, shelf *snapshot.Shelf, tenant, id string) (_ Orphan, _ Record, found bool, err error) {
	var t trail
	if t.Progress, err = shelf.Progress(ctx, id); err != nil || t.ended() {
		return Orphan{}, Record{}, false, err
	}
	history, err := shelf.List(ctx, id)
	if err != nil {
		return Orphan{}, Record{}, false, err
	}
	t.addSnapshots(history)
	pause := t.standing()
	// Kept snapshots alone are what any sandbox leaves, long after its end is forgotten.
	lives := t.Pause.Snapshot != "" || slices.ContainsFunc(history, func(info snapshot.Info) bool { return !info.Kept })
	at := t.newest
	if i := slices.IndexFunc(history, func(info snapshot.Info) bool { return info.ID == pause.Snapshot }); i >= 0 {
		at = history[i]
	}
	m := at.Machine
	if !lives || m.Pool == "" { // a job's own sandbox never has a record
		return Orphan{}, Record{}, false, nil
	}
	r := Record{
		ID: id, Tenant: tenant, KeyID: AdoptedKey, Ingress: Ingress{Private: true},
		State: Paused, Generation: pause.Generation, Issued: pause.Generation, Pause: pause,
		Pool: m.Pool, Template: shortReference(m.Template), VCPUs: m.VCPUs, MemoryMiB: m.MemoryMB, DiskMiB: m.DiskMB, VMM: m.VMM,
		StartedAt: time.Now().UTC(), Timeout: adoptedTimeout,
	}
	if pause.Code.Crash() { // its retention must not have run out while nobody could resume it
		r.Pause.Time = r.StartedAt
	}
	return Orphan{
		ID: id, Tenant: tenant, Paused: pause == t.Pause && t.generation() == pause.Generation,
		Snapshot: pause.Snapshot, SavedAt: at.Time, Pool: r.Pool, Template: r.Template,
	}, r, true, nil
}

// justAdopted reports whether the record has yet to name a VM.
func (r Record) justAdopted() bool {
	return r.KeyID == AdoptedKey && r.AllocID == "" && r.State == Paused
}

// checkNotRunning keeps a sandbox that was adopted at a snapshot from running beside the VM that took it.
func (c *Catalog) checkNotRunning(ctx context.Context, r Record) error {
	if !r.justAdopted() {
		return nil
	}
	roster, err := c.rosters.get(ctx)
	if h, runs := roster.sandboxes[r.ID]; runs && h.Tenant == r.Tenant && h.Generation <= r.Generation && !c.hasPaused(ctx, r, h.Sandbox) {
		return fault.New(fault.Unavailable, "sandbox %s was adopted while it was still running on node %.8s, and is about to be paused there; try again in a minute", r.ID, h.nodeID)
	}
	return err
}

// pauseUnrecorded saves the VMs that no record names. The API may have died in such a sandbox's
// create, and then nobody wants it; but after a restore of Nomad's state it is somebody's work.
func (k *keeper) pauseUnrecorded(ctx context.Context, s *survey) error {
	var errs []error
	for _, h := range s.roster.allocs {
		if h.Pool == "" || h.Still || h.State != node.Running || k.records.tagged(h.AllocID) ||
			k.stages.age(sighting{jobID{h.Tenant, h.JobID}, stageClaimed}) < recordGrace {
			continue
		}
		r, err := k.records.read(ctx, h.Tenant, h.ID)
		if err == nil && r.err == nil && (r.index == 0 || r.value.justAdopted()) {
			err = k.pauseOrphan(ctx, h)
		}
		if statusOf(err) != http.StatusForbidden { // a tenant that the API does not serve
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

func (k *keeper) pauseOrphan(ctx context.Context, h hosted) error {
	reading, cancel := context.WithTimeout(ctx, marksWithin)
	defer cancel()
	if _, ended, err := k.store.Shelf(h.Tenant).Ended(reading, h.ID); err != nil {
		return err
	} else if ended || h.Unsavable {
		k.Discard(ctx, h.nodeID, h.ID)
		return nil
	}
	n, err := k.Node(ctx, h.nodeID)
	if err != nil {
		return err
	}
	k.log.Warn("pausing a sandbox that has no record; `yurt store orphans` will list it", "tenant", h.Tenant, "sandbox", h.ID)
	asking, cancel := context.WithTimeout(ctx, pauseAskedWithin)
	defer cancel()
	_, err = n.Pause(asking, node.PauseRequest{ID: h.ID, Kind: snapshot.Pause})
	if code := fault.CodeOf(err); asking.Err() == nil && code != fault.SandboxNotFound && code != fault.SandboxPaused {
		return err
	}
	return nil
}
