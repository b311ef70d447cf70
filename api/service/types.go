package service

import (
	"time"

	"github.com/yurt-sandbox/yurt/internal/catalog"
	"github.com/yurt-sandbox/yurt/internal/egress/policy"
)

// Caller is who made a request.
type Caller struct {
	Tenant string // a Nomad namespace
	KeyID  string
}

// Ref is what it takes to reach a sandbox. It never changes, and the sandbox may have ended.
type Ref struct {
	ID      string
	Tenant  string
	NodeID  string
	Ingress Ingress
}

// Sandbox describes a running sandbox.
type Sandbox struct {
	Ref
	Template string
	Pool     string // empty for the sandbox of a plain job
	Metadata map[string]string

	VCPUs     int
	MemoryMiB int // what Nomad reserves; the guest has a little less
	DiskMiB   int

	StartedAt time.Time
	Deadline  time.Time // zero for the sandbox of a plain job, which ends with its task

	Egress     policy.Policy // in force now
	EgressNote string        // the Note of the request that set it

	VMM     string
	JobID   string
	AllocID string

	// Unreachable marks an entry of a list whose node did not answer.
	// Its size, VMM, deadline and egress policy are then unknown, and zero.
	Unreachable bool
}

// Ingress says how a sandbox's ports are reached from outside.
type Ingress = catalog.Ingress

// CreateRequest asks for a sandbox. A zero field takes the pool's value, or the default.
type CreateRequest struct {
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
}

// Created is a new sandbox, and how it came to be.
type Created struct {
	Sandbox
	// ColdReason says why the create had to wait. It is empty if a warm slot was ready.
	ColdReason string
	// Replayed says that an earlier request with the same idempotency key made the sandbox.
	Replayed bool
}

// ListRequest selects sandboxes. All filters must match.
type ListRequest struct {
	Metadata     map[string]string
	Template     string
	Pool         string
	StartedAfter time.Time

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
