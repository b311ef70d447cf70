package catalog

import (
	"cmp"
	"context"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/node"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

const (
	reasonKilled = "it was destroyed"
	// explainWithin bounds the search for why a sandbox ended, which only improves an error's text.
	explainWithin = 2 * time.Second
)

// Ending says how a sandbox ended.
type Ending struct {
	At     time.Time        `json:"at"`
	Code   lifecycle.Reason `json:"code,omitempty"`
	Reason string           `json:"reason,omitempty"`
	// KeptUntil is when the snapshots that this end spares are deleted.
	KeptUntil time.Time `json:"kept_until,omitzero"`
}

func (r Record) retention() time.Duration {
	return *cmp.Or(r.Retention, new(lifecycle.DefaultRetention))
}

// finish is the one way in which a record ends.
func (r *Record) finish(at time.Time, why lifecycle.Reason, reason string) {
	at = at.UTC()
	r.State, r.Ending = Ended, Ending{at, why, clip(reason), lifecycle.KeptUntil(why, at, r.retention())}
	if r.Building != "" {
		r.Ending.KeptUntil = time.Time{}
	}
}

// KeptUntil is when a crashed sandbox ends by itself, or an ended one loses its last unnamed snapshots. It is zero for any other.
func (r Record) KeptUntil() time.Time {
	if r.State == Paused && r.Pause.Code.Crash() {
		return r.Pause.Time.Add(r.retention())
	}
	return r.Ending.KeptUntil
}

// ErrEnded is the error for a call on a sandbox that has ended.
func (r Record) ErrEnded() error {
	return fault.New(fault.SandboxNotFound, "there is no sandbox %q; it ended at %s, because %s (%s)",
		r.ID, r.Ending.At.Format(time.RFC3339), r.Ending.Reason, r.endingNote().Code)
}

// endingNote is what the store keeps of an ended record.
func (r Record) endingNote() snapshot.Ending {
	e := r.Ending
	if e.Code == "" && e.Reason == reasonKilled { // the first release stored no code
		e.Code = lifecycle.Killed
	} else if e.Code == "" {
		e.Code, e.KeptUntil = lifecycle.Lost, time.Now().UTC().Add(r.retention())
	}
	return snapshot.Ending{
		Sandbox: r.ID, Time: e.At, Code: e.Code, Reason: e.Reason, KeptUntil: e.KeptUntil,
		KeyID: r.KeyID, StartedAt: r.StartedAt, Build: r.Build, Building: r.Building, Metadata: r.Metadata,
		Machine: snapshot.Machine{Pool: r.Pool, Template: r.Template, VCPUs: r.VCPUs, MemoryMB: r.MemoryMiB, DiskMB: r.DiskMiB, VMM: r.VMM},
	}
}

func endedRecord(tenant string, e snapshot.Ending) Record {
	m := e.Machine
	return Record{
		ID: e.Sandbox, Tenant: tenant, State: Ended, Ending: Ending{e.Time, e.Code, e.Reason, e.KeptUntil},
		KeyID: e.KeyID, StartedAt: e.StartedAt, Build: e.Build, Building: e.Building, Metadata: e.Metadata,
		Pool: m.Pool, Template: m.Template, VCPUs: m.VCPUs, MemoryMiB: m.MemoryMB, DiskMiB: m.DiskMB, VMM: m.VMM,
		Ingress: Ingress{Private: true},
	}
}

// reportOf finds out how the record's VM ended: from its node, or else from the store, where the node left the same.
func (c *Catalog) reportOf(ctx context.Context, r Record) (report snapshot.Report, found bool, err error) {
	if c.hosts.cached()[r.NodeID].up {
		asking, cancel := context.WithTimeout(ctx, explainWithin)
		defer cancel()
		var n node.Node
		if n, err = c.Node(asking, r.NodeID); err == nil {
			report, err = n.Report(asking, node.LogQuery{Tenant: r.Tenant, ID: r.ID})
		}
		if err == nil && report.Generation == r.Generation {
			return report, true, nil
		} else if !unreachable(err) {
			err = nil
		}
	}
	if c.store == nil {
		return report, false, err
	}
	report, found, unread := c.store.Shelf(r.Tenant).Report(ctx, r.ID)
	if found && report.Generation == r.Generation {
		return report, true, nil
	} else if fault.CodeOf(unread) == fault.SnapshotDamaged {
		unread = nil
	}
	return snapshot.Report{}, false, cmp.Or(err, unread)
}

// asEnded returns a running record as the keeper will end it, if its node says that it has ended.
func (c *Catalog) asEnded(ctx context.Context, r Record) (_ Record, ended bool) {
	ctx, cancel := context.WithTimeout(ctx, explainWithin)
	defer cancel()
	report, found, _ := c.reportOf(ctx, r)
	if ended = found && !report.Paused; ended {
		r.finish(report.Time, report.Code, report.Reason)
	}
	return r, ended
}

// FindEnded returns what is known of one of a tenant's sandboxes that has ended. It may lack the metadata.
func (c *Catalog) FindEnded(ctx context.Context, tenant, id string) (_ Record, found bool, _ error) {
	if !ValidID(id) {
		return Record{}, false, nil
	}
	switch stored, held := c.records.held(tenant, id); {
	case !held || stored.err != nil || !belongs(stored):
	case stored.value.State == Ended:
		return *stored.value, true, nil
	case stored.value.State == Running:
		if r, ended := c.asEnded(ctx, *stored.value); ended {
			return r, true, nil
		}
	}
	if c.store == nil {
		return Record{}, false, nil
	}
	ctx, cancel := context.WithTimeout(ctx, explainWithin)
	defer cancel()
	e, found, err := c.store.Shelf(tenant).Ended(ctx, id)
	return endedRecord(tenant, e), found, err
}

// History returns a tenant's sandboxes that have lately ended, in no order. safe opens their metadata.
func (c *Catalog) History(ctx context.Context, tenant string, safe *snapshot.Safe) (history []Record, _ error) {
	shelf, err := c.Shelf(tenant)
	if err == nil {
		err = c.syncTenant(ctx, tenant)
	}
	if err != nil {
		return nil, err
	}
	// The keeper stores an ending before it removes the record, so reading the records first misses none.
	byID := map[string]Record{}
	for _, r := range c.records.all() {
		if r.tenant == tenant && belongs(r) && r.value.State == Ended {
			byID[r.name] = endedRecord(tenant, r.value.endingNote())
		}
	}
	endings, err := safe.Endings(ctx)
	if err != nil {
		return nil, err
	}
	for _, e := range endings {
		byID[e.Sandbox] = endedRecord(tenant, e)
	}
	snapshots, err := shelf.List(ctx, "")
	leftSome := map[string]bool{}
	for _, info := range snapshots {
		leftSome[info.Sandbox] = leftSome[info.Sandbox] || !info.Kept
	}
	for _, r := range byID {
		if !leftSome[r.ID] {
			r.Ending.KeptUntil = time.Time{}
		}
		if r.Building == "" {
			history = append(history, r)
		}
	}
	return history, err
}

// SparedUntil is KeptUntil for a sandbox that has ended, and zero for any other. It asks nobody about one that has a record.
func (c *Catalog) SparedUntil(ctx context.Context, tenant, id string) time.Time {
	if r, held := c.records.held(tenant, id); held && r.err == nil {
		return r.value.Ending.KeptUntil
	}
	r, _, _ := c.FindEnded(ctx, tenant, id) // if the store cannot say, no date is shown
	return r.Ending.KeptUntil
}
