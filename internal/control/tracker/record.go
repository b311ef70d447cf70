package tracker

import (
	"context"

	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/control/records"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/spec"
	"github.com/yurt-sandbox/yurt/internal/telemetry"
)

func NewRecord(s nodeapi.Sandbox, nodeID string) lifecycle.Record {
	return lifecycle.Record{
		ID: s.ID, Tenant: s.Tenant, Pool: s.Pool, JobID: s.JobID, AllocID: s.AllocID, NodeID: nodeID,
		Template: snapshot.ShortReference(s.Template), Build: s.Build, StartedAt: s.StartedAt, Lifecycle: s.Lifecycle,
		VCPUs: s.VCPUs, MemoryMiB: s.MemoryMB, DiskMiB: s.DiskMB, VMM: s.VMM,
		DataKey: s.DataKey, RecoverAfter: s.RecoverAfter, Deadline: s.Deadline.UTC(),
	}
}

// Insert stores the record of a sandbox that was just claimed. It finishes even if ctx ends.
func (t *Tracker) Insert(ctx context.Context, r lifecycle.Record) (err error) {
	ctx, end := telemetry.Phase(ctx, "record")
	defer end(&err)
	ctx, cancel := nomadcall.Detach(ctx)
	defer cancel()
	t.owners.Add(r.ID, r.Tenant)
	if p := t.Pools.Current.Cached().Pools[cluster.JobID{Tenant: r.Tenant, Name: r.Pool}]; p != nil {
		r.Retention = p.Retention
	}
	_, err = t.Records.Save(ctx, records.Row{Tenant: r.Tenant, Name: r.ID, Value: &r})
	return err
}

// RecordGrace is how long a claimed slot may lack a record. Insert gives up well before.
const RecordGrace = 2 * nomadcall.Timeout

// RefOf returns the Ref of a record. FoundBy is left for the caller to set.
func RefOf(r lifecycle.Record) Ref {
	return Ref{ID: r.ID, Tenant: r.Tenant, NodeID: r.NodeID, Ingress: r.Ingress, Generation: r.Generation, Lifecycle: r.Lifecycle, Creator: r.KeyID}
}

// Ref is what it takes to reach a sandbox. The sandbox may have paused, moved or ended since.
type Ref struct {
	ID      string
	Tenant  string
	NodeID  string
	Ingress spec.Ingress
	// Generation grows with each resume and rewind.
	Generation int
	Lifecycle  spec.Lifecycle

	// Creator is the id of the API key that made the sandbox, and FoundBy that of the request's key, if it has one.
	Creator, FoundBy string
}
