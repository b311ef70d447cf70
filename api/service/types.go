package service

import (
	"time"

	"github.com/yurt-sandbox/yurt/internal/catalog"
	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/node"
)

// Ref is what it takes to reach a sandbox. The sandbox may have paused, moved or ended since.
type Ref struct {
	ID      string
	Tenant  string
	NodeID  string
	Ingress Ingress
	// Generation grows with each resume and rewind.
	Generation int
	Lifecycle  node.Lifecycle

	// creator is the key that made it, and foundBy that of the request, if it has one.
	creator, foundBy string
}

// State says whether a sandbox has a VM.
type State string

// The states that a caller sees. A sandbox that is pausing still runs, and one that is resuming is still paused.
const (
	Running State = "running"
	Paused  State = "paused"
	// Ended is only in a list that asks for it.
	Ended State = "ended"
)

// Sandbox describes a sandbox.
type Sandbox struct {
	Ref
	State    State
	Template string
	Build    string // the template's; empty for a built-in one, and for a job's image
	Pool     string // empty for the sandbox of a plain job
	Metadata map[string]string

	VCPUs     int
	MemoryMiB int // what Nomad reserves; the guest has a little less
	DiskMiB   int

	StartedAt time.Time
	Deadline  time.Time // zero while paused, and for the sandbox of a plain job, which ends with its task

	PausedAt    time.Time
	PauseReason string
	EndedAt     time.Time
	EndReason   string
	// ReasonCode is why it is paused, or has ended.
	ReasonCode lifecycle.Reason
	// KeptUntil is when a crashed sandbox ends, or an ended one loses its last unnamed snapshots.
	KeptUntil time.Time
	KeyID     string // the API key that created it
	// Head is the snapshot that it last took or started from, and so the one at which it is paused.
	Head string
	// Origin is the snapshot that it was forked or created from.
	Origin string

	Egress     policy.Policy // in force now
	EgressNote string        // the Note of the request that set it
	// EgressUnknown marks a paused sandbox whose policy is too long for its record. Egress is then zero.
	EgressUnknown bool

	VMM     string
	JobID   string // empty while paused, like AllocID and NodeID
	AllocID string

	// Unreachable marks an entry of a list whose node, or the store, did not answer.
	// Its deadline, head and egress policy are then unknown, and zero.
	Unreachable bool
	// Lost marks one of those whose node is down, and that cannot be recovered.
	Lost bool
	// Moved is its last change of node that nobody asked for.
	Moved catalog.Moved
}

// Ingress says how a sandbox's ports are reached from outside.
type Ingress = catalog.Ingress

// CreateRequest asks for a sandbox. A zero field takes the pool's value, or the default.
type CreateRequest struct {
	// Template is a built-in one, NAME[:TAG] or a build's id. Where no pool has it, the default size is its build's.
	Template string
	Pool     string
	Timeout  time.Duration
	Metadata map[string]string
	Env      map[string]string

	VCPUs     int
	MemoryMiB int
	DiskMiB   int

	Ingress Ingress
	Egress  Egress

	// Lifecycle changes the pool's.
	Lifecycle node.LifecycleRequest
	// Snapshot is the id or name of a snapshot to start from, with its processes running. It fixes the template and the size.
	Snapshot string
	// FromDisk boots the snapshot's files afresh. Unset, it leaves the request's digest as older replicas have it.
	FromDisk bool `json:",omitempty"`

	// IdempotencyKey makes a repeat of this request return the same sandbox, for as long as it lives.
	IdempotencyKey string
}

// Egress is the network policy that a caller asks for. It can only narrow the pool's.
type Egress struct {
	// Request must have no header rules of its own: they are made from HeaderSets.
	policy.Request
	// HeaderSets maps a host to the headers that its HTTPS requests get. The values are kept in Vault.
	HeaderSets map[string]map[string]string
	// Note is kept in clear with the policy, so that an adapter can show it as it was asked for.
	Note string
	// Amend makes a change build on the policy in force, as policy.Amend does.
	// It is left out when false, so that a request's fingerprint stays the one that the first release stored.
	Amend bool `json:",omitempty"`
}

// Created is a new sandbox, and how it came to be.
type Created struct {
	Sandbox
	// ColdReason says why the create had to wait. It is empty if a warm slot was ready.
	ColdReason string
	// Replayed says that an earlier request with the same idempotency key made the sandbox.
	Replayed bool
	// DroppedHeaders are the hosts whose header rules a fork did not inherit. See Fork.
	DroppedHeaders []string
}

// ListRequest selects sandboxes. All filters must match.
type ListRequest struct {
	Metadata     map[string]string
	Template     string
	Pool         string
	StartedAfter time.Time
	State        State // running and paused by default

	OldestFirst bool
	Limit       int    // MaxPageSize by default
	Cursor      string // the Next of the page before
}

// Page is one page of a list.
type Page struct {
	Sandboxes []Sandbox
	Next      string // empty on the last page
}

// Tokens open one sandbox without an API key.
type Tokens struct {
	Access  string // its commands and files
	Traffic string // its ports, when they are private
}
