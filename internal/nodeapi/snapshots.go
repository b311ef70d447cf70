package nodeapi

import (
	"github.com/yurt-sandbox/yurt/internal/egress/audit"
	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

// Origin makes a claim start from a snapshot. The slot must have the snapshot's vCPUs, memory and
// disk; its template does not matter. A claim that fails leaves the snapshot as it was.
//
//	fork     Snapshot
//	resume   Snapshot, Sandbox and Generation
//	rewind   those, and Left
//	look     Snapshot and Still
type Origin struct {
	// Snapshot is an id, not a name.
	Snapshot string `json:"snapshot"`
	// Sandbox is the id to go on under. Without it the sandbox has a new id, and an identity of its own.
	Sandbox string `json:"sandbox,omitempty"`
	// Generation is higher than any that the sandbox had. The node refuses with fault.Conflict if it runs that
	// or a later one, and ends an earlier one.
	Generation int `json:"generation,omitempty"`
	// Left is the snapshot at which the sandbox was paused, if that is not Snapshot.
	// The policy and the lifecycle are then Left's, so that a rewind undoes no restriction.
	Left string `json:"left,omitempty"`
	// Egress takes the place of the snapshot's policy, which may be out of date if the sandbox ran on after it.
	Egress *policy.Policy `json:"egress,omitempty"`
	// Afresh takes the policy and the lifecycle from the pool and the claim, as a create does. Otherwise the
	// policy is the snapshot's, within the pool's, Claim.Egress is not read, and Claim.Lifecycle changes the snapshot's.
	Afresh bool `json:"afresh,omitempty"`
	// Still keeps the guest's processes frozen and its way out shut. Such a sandbox is for Inventory alone.
	Still bool `json:"still,omitempty"`
	// Disk boots the snapshot's files afresh, and drops its memory. Any VMM on any processor can do that.
	Disk bool `json:"disk,omitempty"`
}

// Outbound is what a sandbox sent out in the time that a rewind takes back.
type Outbound = audit.Outbound

// SnapshotRequest asks for a snapshot of a running sandbox.
type SnapshotRequest struct {
	ID   string        `json:"id"`
	Kind snapshot.Kind `json:"kind"`
	Kept bool          `json:"kept,omitempty"`
	// Owner goes into the snapshot's description.
	Owner string `json:"owner,omitempty"`
}

// PauseRequest asks a node to save a sandbox and end its allocation.
type PauseRequest struct {
	ID string `json:"id"`
	// Kind is snapshot.Pause, or snapshot.Undo before a rewind.
	Kind snapshot.Kind `json:"kind"`
}

// Readable asks whether a snapshot could be started.
type Readable struct {
	Tenant   string `json:"tenant"`
	Snapshot string `json:"snapshot"`
}

// SafeKeyRequest names a tenant's data key, or with "" the one in use.
type SafeKeyRequest struct {
	Tenant  string `json:"tenant"`
	DataKey string `json:"data_key,omitempty"`
}
