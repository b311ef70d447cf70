package tracker

import (
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/spec"
)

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
