package tracker

import (
	"cmp"
	"context"
	"time"

	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/control/records"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/sorted"
	"github.com/yurt-sandbox/yurt/internal/spec"
)

// explainWithin bounds the search for why a sandbox ended, which only improves an error's text.
const explainWithin = 2 * time.Second

// EndingNote is what the store keeps of an ended record.
func EndingNote(r lifecycle.Record) snapshot.Ending {
	e := r.CodedEnding(time.Now())
	return snapshot.Ending{
		Sandbox: r.ID, Time: e.At, Code: e.Code, Reason: e.Reason, KeptUntil: e.KeptUntil,
		KeyID: r.KeyID, StartedAt: r.StartedAt, Build: r.Build, Building: r.Building, Metadata: r.Metadata,
		Machine: snapshot.Machine{Pool: r.Pool, Template: r.Template, VCPUs: r.VCPUs, MemoryMB: r.MemoryMiB, DiskMB: r.DiskMiB, VMM: r.VMM},
	}
}

// recordOf undoes EndingNote, as far as it can.
func recordOf(tenant string, e snapshot.Ending) lifecycle.Record {
	m := e.Machine
	return lifecycle.EndedAs(lifecycle.Record{
		ID: e.Sandbox, Tenant: tenant, KeyID: e.KeyID, StartedAt: e.StartedAt, Build: e.Build, Building: e.Building, Metadata: e.Metadata,
		Pool: m.Pool, Template: m.Template, VCPUs: m.VCPUs, MemoryMiB: m.MemoryMB, DiskMiB: m.DiskMB, VMM: m.VMM,
		Ingress: spec.Ingress{Private: true},
	}, e.Ending())
}

// ReportOf finds out how the record's VM ended: from its node, or else from the store, where the node left a copy.
func (t *Tracker) ReportOf(ctx context.Context, r lifecycle.Record) (report snapshot.Report, found bool, err error) {
	if t.Nodes.Hosts.Cached()[r.NodeID].Up {
		asking, cancel := context.WithTimeout(ctx, explainWithin)
		defer cancel()
		var n nodeapi.Node
		if n, err = t.Nodes.Client(asking, r.NodeID); err == nil {
			report, err = n.Report(asking, nodeapi.LogQuery{Tenant: r.Tenant, ID: r.ID})
		}
		if err == nil && report.Generation == r.Generation {
			return report, true, nil
		} else if !cluster.Unreachable(err) {
			err = nil
		}
	}
	if t.Store == nil {
		return report, false, err
	}
	report, found, unread := t.Store.Repository(r.Tenant).Markers.Report(ctx, r.ID)
	if found && report.Generation == r.Generation {
		return report, true, nil
	} else if fault.CodeOf(unread) == fault.SnapshotDamaged {
		unread = nil
	}
	return snapshot.Report{}, false, cmp.Or(err, unread)
}

// StoreHasEnd reports whether the store says that the record's VM has ended. With no store, nothing could bring it back.
func (t *Tracker) StoreHasEnd(ctx context.Context, r lifecycle.Record) bool {
	if t.Store == nil {
		return true
	}
	report, found, _ := t.Store.Repository(r.Tenant).Markers.Report(ctx, r.ID)
	return found && report.Generation == r.Generation && !report.Paused
}

// asEnded returns a running record as the leader will end it, if its node says that it has ended.
func (t *Tracker) asEnded(ctx context.Context, r lifecycle.Record) (_ lifecycle.Record, ended bool) {
	ctx, cancel := context.WithTimeout(ctx, explainWithin)
	defer cancel()
	report, found, _ := t.ReportOf(ctx, r)
	if !found || report.Paused {
		return r, false
	}
	r, err := r.Apply(lifecycle.NoteEnd{Generation: r.Generation, At: report.Time, Code: report.Code, Reason: report.Reason}, time.Now())
	return r, err == nil
}

// findEnded returns what is known of one of a tenant's sandboxes that has ended. It may lack the metadata.
func (t *Tracker) findEnded(ctx context.Context, tenant, id string) (_ lifecycle.Record, found bool, _ error) {
	if !snapshot.ValidSandbox(id) {
		return lifecycle.Record{}, false, nil
	}
	switch stored, cached := t.Records.Get(tenant, id); {
	case !cached || stored.Err != nil || !records.Belongs(stored):
	case stored.Value.State() == lifecycle.Ended:
		return *stored.Value, true, nil
	case stored.Value.State() == lifecycle.Running:
		if r, ended := t.asEnded(ctx, *stored.Value); ended {
			return r, true, nil
		}
	}
	if t.Store == nil {
		return lifecycle.Record{}, false, nil
	}
	ctx, cancel := context.WithTimeout(ctx, explainWithin)
	defer cancel()
	e, found, err := t.Store.Repository(tenant).Markers.Ended(ctx, id)
	return recordOf(tenant, e), found, err
}

// History returns a tenant's sandboxes that have lately ended, in no order. safe opens their metadata.
func (t *Tracker) History(ctx context.Context, tenant string, safe *snapshot.Safe) (history []lifecycle.Record, _ error) {
	repo, err := t.Store.TenantRepository(tenant)
	if err == nil {
		err = t.Records.SyncTenant(ctx, tenant)
	}
	if err != nil {
		return nil, err
	}
	// The leader stores an ending before it removes the record, so reading the records first misses none.
	byID := map[string]lifecycle.Record{}
	for _, r := range t.Records.All() {
		if r.Tenant == tenant && records.Belongs(r) && r.Value.State() == lifecycle.Ended {
			byID[r.Name] = recordOf(tenant, EndingNote(*r.Value))
		}
	}
	endings, err := safe.Endings(ctx)
	if err != nil {
		return nil, err
	}
	for _, e := range endings {
		byID[e.Sandbox] = recordOf(tenant, e)
	}
	snapshots, err := repo.Snapshots.List(ctx, "")
	leftSome := map[string]bool{}
	for _, info := range snapshots {
		leftSome[info.Sandbox] = leftSome[info.Sandbox] || !info.Kept
	}
	for _, r := range sorted.Map(byID) {
		if !leftSome[r.ID] {
			r.Ending.KeptUntil = time.Time{}
		}
		if r.Building == "" {
			history = append(history, r)
		}
	}
	return history, err
}

// SparedUntil is Ending.KeptUntil for a sandbox that has ended, and zero for any other. A cached record spares it any call.
func (t *Tracker) SparedUntil(ctx context.Context, tenant, id string) time.Time {
	if r, cached := t.Records.Get(tenant, id); cached && r.Err == nil {
		return r.Value.Ending.KeptUntil
	}
	r, _, _ := t.findEnded(ctx, tenant, id) // if the store cannot say, no date is shown
	return r.Ending.KeptUntil
}
