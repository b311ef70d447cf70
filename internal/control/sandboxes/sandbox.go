// Package sandboxes is what callers do with sandboxes, with a file for each verb.
// Each checks the request and the caller's rights, takes room under the tenant's limits, and then does its steps.
package sandboxes

import (
	"context"
	"log/slog"
	"time"

	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/control/chores"
	"github.com/yurt-sandbox/yurt/internal/control/claim"
	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/control/idempotency"
	"github.com/yurt-sandbox/yurt/internal/control/pause"
	"github.com/yurt-sandbox/yurt/internal/control/quota"
	"github.com/yurt-sandbox/yurt/internal/control/records"
	"github.com/yurt-sandbox/yurt/internal/control/snapshots"
	"github.com/yurt-sandbox/yurt/internal/control/tracker"
	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/vault"
)

// Service acts on sandboxes for a caller. It is safe for concurrent use, and its errors are those of package fault.
type Service struct {
	Records     *records.Mirror
	Tracker     *tracker.Tracker
	Pauser      *pause.Controller
	Claimer     *claim.Claimer
	Nodes       *cluster.Nodes
	Jobs        *cluster.Jobs
	Quotas      *quota.Quotas
	Idempotency *idempotency.Keys
	Snapshots   *snapshots.Service
	Safes       *snapshots.Safes
	TokenKeys   *auth.TokenKeys
	Chores      *chores.Chores
	Store       *snapshot.Store
	Vault       *vault.API
	Log         *slog.Logger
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

type Sandbox struct {
	tracker.Ref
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
	// DiskOnly marks one that was paused without its memory, as it was asked to.
	DiskOnly  bool
	EndedAt   time.Time
	EndReason string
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
	Moved lifecycle.Moved
}

// Get describes a sandbox as its node sees it now, or a paused one as its record does.
func (s *Service) Get(ctx context.Context, c auth.Caller, id string) (Sandbox, error) {
	r, err := s.Tracker.Lookup(ctx, c, id)
	if err != nil {
		return Sandbox{}, err
	}
	r, live, err := s.Tracker.Describe(ctx, r)
	if err != nil {
		return Sandbox{}, err
	}
	return s.describeFresh(ctx, r, live)
}

// Metrics returns a sandbox's recent samples, oldest first.
func (s *Service) Metrics(ctx context.Context, c auth.Caller, id string) ([]nodeapi.Sample, error) {
	_, samples, err := tracker.CallAs(ctx, s.Tracker, c, id, func(n nodeapi.Node) ([]nodeapi.Sample, error) { return n.Metrics(ctx, id) })
	return samples, err
}

// describeFresh is describe with a record that is as new as the node's answer.
func (s *Service) describeFresh(ctx context.Context, r lifecycle.Record, live *nodeapi.Sandbox) (_ Sandbox, err error) {
	// Another replica may just have changed the policy, and the note with it.
	if live != nil && r.Pool != "" && r.Egress.Digest != digestOf(live.Egress) {
		if r, err = s.Records.Reload(ctx, r.Tenant, r.ID); err != nil {
			return Sandbox{}, err
		}
	}
	return describe(r, live), nil
}

// describe joins a record with what the node says, which is nil if the sandbox is paused or the node did not answer.
func describe(r lifecycle.Record, live *nodeapi.Sandbox) Sandbox {
	sandbox := Sandbox{
		Ref: tracker.RefOf(r), State: Running, Template: r.Template, Build: r.Build, Pool: r.Pool, Metadata: r.Metadata, StartedAt: r.StartedAt,
		VCPUs: r.VCPUs, MemoryMiB: r.MemoryMiB, DiskMiB: r.DiskMiB, VMM: r.VMM, Origin: r.Origin, Moved: r.Moved, KeyID: r.KeyID,
	}
	switch {
	case live != nil:
		sandbox.JobID, sandbox.AllocID, sandbox.Generation = live.JobID, live.AllocID, live.Generation
		sandbox.Deadline, sandbox.Head, sandbox.Egress = live.Deadline, live.Head, live.Egress
		if r.Egress.Digest == digestOf(live.Egress) {
			sandbox.EgressNote = r.Egress.Note
		}
	case r.State() == lifecycle.Ended:
		sandbox.State, sandbox.EgressUnknown, sandbox.KeptUntil = Ended, true, r.KeptUntil()
		sandbox.EndedAt, sandbox.EndReason, sandbox.ReasonCode = r.Ending.At, r.Ending.Reason, r.Ending.Code
	case r.State() == lifecycle.Paused:
		sandbox.ReasonCode, sandbox.KeptUntil = r.Pause.Code, r.KeptUntil()
		sandbox.State, sandbox.NodeID, sandbox.Head = Paused, "", r.Pause.Snapshot
		sandbox.PausedAt, sandbox.PauseReason, sandbox.DiskOnly = r.Pause.Time, r.Pause.Reason, r.Pause.DiskOnly
		sandbox.EgressNote, sandbox.EgressUnknown = r.Egress.Note, r.Egress.Policy == nil
		if r.Egress.Policy != nil {
			sandbox.Egress = *r.Egress.Policy
		}
	default:
		sandbox.JobID, sandbox.AllocID, sandbox.Unreachable, sandbox.Lost = r.JobID, r.AllocID, true, r.Lost()
	}
	return sandbox
}
