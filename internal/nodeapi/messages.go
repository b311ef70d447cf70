package nodeapi

import (
	"time"

	"github.com/yurt-sandbox/yurt/internal/egress/audit"
	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/spec"
)

// Sandbox is a node's view of one slot or sandbox.
type Sandbox struct {
	ID     string            `json:"id"`
	Tenant string            `json:"tenant"`
	State  lifecycle.VMState `json:"state"`

	// Pool is empty for a job's own sandbox.
	Pool     string `json:"pool,omitempty"`
	Revision string `json:"revision,omitempty"`
	JobID    string `json:"job_id"`
	AllocID  string `json:"alloc_id"`
	Task     string `json:"task"`

	Template string `json:"template"`
	// Build is the id of the template's build. A built-in template and a job's image have none.
	Build string `json:"build,omitempty"`
	VMM   string `json:"vmm"`
	VCPUs int    `json:"vcpus"`
	// MemoryMB is the task's memory, of which the guest gets all but the VMM's overhead.
	MemoryMB int `json:"memory_mb"`
	DiskMB   int `json:"disk_mb"`

	// StartedAt is when it was claimed, or when its job's command started.
	StartedAt time.Time `json:"started_at,omitzero"`
	// Deadline is zero for a sandbox whose life belongs to its job.
	Deadline time.Time     `json:"deadline,omitzero"`
	Egress   policy.Policy `json:"egress"`

	// Generation is 0 until the sandbox is first resumed.
	Generation int            `json:"generation,omitempty"`
	Lifecycle  spec.Lifecycle `json:"lifecycle,omitzero"`
	// RecoverAfter is its pool's. With rolling snapshots, it is frozen once its node has been out of touch for that long.
	RecoverAfter time.Duration `json:"recover_after,omitempty"`
	// Head is the snapshot that the sandbox last took or started from.
	Head string `json:"head,omitempty"`
	// Stopped is when Nomad stopped its task. It then lives on until it is paused or abandoned.
	Stopped time.Time `json:"stopped,omitzero"`
	// Still marks a sandbox that was claimed with Origin.Still. It is nobody's to list.
	Still bool `json:"still,omitempty"`
	// Booting marks a slot that is fetching or booting its template for the node. Ending the slot would throw that work away.
	Booting bool `json:"booting,omitempty"`
	// Unsavable marks one whose task has no identity for snapshots.
	Unsavable bool `json:"unsavable,omitempty"`
	// DataKey is the id of the tenant's data key in the node's store. It tells that store from any other.
	DataKey string `json:"data_key,omitempty"`
}

// Claim asks for a slot of one revision of a pool.
type Claim struct {
	Tenant   string `json:"tenant"`
	Pool     string `json:"pool"`
	Revision string `json:"revision"`
	spec.Options
	Egress policy.Request `json:"egress"`
	// Secrets are the only ones that the sandbox's policy may have, whether from the request, the pool or a snapshot. Nil is all.
	Secrets []string `json:"secrets,omitzero"`
	From    *Origin  `json:"from,omitempty"`
	// WarmOnly passes over slots that are still being prepared.
	WarmOnly bool `json:"warm_only,omitempty"`
	// Patience is how long to wait for a slot to appear before giving NoSlot.
	Patience time.Duration `json:"patience,omitempty"`
}

type Claimed struct {
	Sandbox
	// Waited is set if the slot was not yet warm.
	Waited bool `json:"waited,omitempty"`
	// Outbound is what went out between Origin.Snapshot and Origin.Left.
	Outbound Outbound `json:"outbound,omitzero"`
}

// Timeout moves a sandbox's deadline to Timeout from now, by the node's clock.
type Timeout struct {
	ID      string        `json:"id"`
	Timeout time.Duration `json:"timeout"`
	// OnlyLater keeps a deadline that is already later. It also makes the call
	// succeed, changing nothing, on a sandbox whose life belongs to its job.
	OnlyLater bool `json:"only_later,omitempty"`
}

// EgressChange replaces a sandbox's policy with a new narrowing of its pool's.
type EgressChange struct {
	ID     string         `json:"id"`
	Egress policy.Request `json:"egress"`
	// Amend builds on the policy in force instead, as policy.Amend does.
	Amend bool `json:"amend,omitempty"`
	// Secrets is as in a Claim.
	Secrets []string `json:"secrets,omitzero"`
}

type LogQuery struct {
	Tenant string `json:"tenant"`
	ID     string `json:"id"`
}

// Explain asks what the gateway would do with a request.
type Explain struct {
	ID     string `json:"id"`
	Method string `json:"method"`
	URL    string `json:"url"`
}

// Sample is a guest's own account of its resources at one moment. Sizes are bytes.
type Sample struct {
	Time        time.Time `json:"time"`
	CPUs        int       `json:"cpus"`
	CPUPercent  float64   `json:"cpu_percent"`
	MemoryUsed  int64     `json:"memory_used"`
	MemoryCache int64     `json:"memory_cache"`
	MemoryTotal int64     `json:"memory_total"`
	DiskUsed    int64     `json:"disk_used"`
	DiskTotal   int64     `json:"disk_total"`
	// HostMemory is the node's own reading: the VM with its VMM, less the pages that it shares.
	HostMemory int64 `json:"host_memory,omitempty"`
}

// Event is one line of a sandbox's log.
type Event struct {
	Time time.Time `json:"time"`
	// Level is "info", "warn" or "error".
	Level   string `json:"level"`
	Message string `json:"message"`
	// FromGuest marks text that the guest chose.
	FromGuest bool `json:"from_guest,omitempty"`
}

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

type SnapshotRequest struct {
	ID   string        `json:"id"`
	Kind snapshot.Kind `json:"kind"`
	Kept bool          `json:"kept,omitempty"`
	// Owner goes into the snapshot's description.
	Owner string `json:"owner,omitempty"`
	// DiskOnly is as in a PauseRequest.
	DiskOnly bool `json:"disk_only,omitempty"`
}

// PauseRequest asks a node to save a sandbox and end its allocation.
type PauseRequest struct {
	ID string `json:"id"`
	// Kind is snapshot.Pause, or snapshot.Undo before a rewind.
	Kind snapshot.Kind `json:"kind"`
	// DiskOnly stores no memory. The call fails unless the guest has written out its files.
	DiskOnly bool `json:"disk_only,omitempty"`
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

// CancelStart names generations of a sandbox that must not start.
type CancelStart struct {
	Tenant string `json:"tenant"`
	ID     string `json:"id"`
	// Generation is the highest of them.
	Generation int `json:"generation"`
}

// Import asks a node to store an OCI image as a build with no steps. An image that the tenant has stored is not fetched again.
type Import struct {
	// ID is a running sandbox. The registry is reached under its egress policy, and the store written with its identity.
	ID string `json:"id"`
	// Reference names an image in a registry. Without it the image is the archive that comes with the call.
	Reference string `json:"reference,omitempty"`
	// Secret names the secret in Vault to log in with. It must be bound to the registry's host.
	Secret string `json:"secret,omitempty"`
}

// Publish asks a node to store the files of a running sandbox as a build.
type Publish struct {
	ID string `json:"id"`
	// Build is the id to store it under, from snapshot.NewBuildID.
	Build    string         `json:"build"`
	Settings guest.Settings `json:"settings"`
	// Egress is the policy of the start and ready commands. A shared build is stored without its credentials.
	Egress policy.Policy `json:"egress,omitzero"`
	// Shared stores it for every tenant, under no tenant's key.
	Shared bool `json:"shared,omitempty"`
}

// Built describes a build in the store. Its id serves as a task's template.
type Built struct {
	Build    string         `json:"build"`
	Settings guest.Settings `json:"settings"`
	// Digest is that of an imported image's manifest.
	Digest string `json:"digest,omitempty"`
	// Manifest is the digest of a published build's manifest.
	Manifest string `json:"manifest,omitempty"`
	// Stored is the bytes that it added to the store.
	Stored int64 `json:"stored,omitempty"`
}
