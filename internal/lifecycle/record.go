package lifecycle

import (
	"encoding/json"
	"time"

	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/spec"
)

// Record is what is stored of a sandbox: where it is, what its node has no use for, and what describes it
// while it is paused. It holds no secret and no environment. While it runs, its node has the last word.
// A new Record is Running.
type Record struct {
	ID     string `json:"id"`
	Tenant string `json:"tenant"`
	KeyID  string `json:"key_id"` // the API key that created it
	// ResumedBy is the key in whose name traffic wakes it, if that is another.
	ResumedBy string `json:"resumed_by,omitempty"`

	state State
	// Generation is that of the VM that runs, or ran last. Issued is the highest that any claim was given.
	Generation int `json:"generation,omitempty"`
	Issued     int `json:"issued,omitempty"`
	// Pause is where a paused sandbox stands.
	Pause Pause `json:"pause,omitzero"`
	Start Start `json:"start,omitzero"`
	// Move is a change of node that is under way, and Moved the last one that is over.
	Move      Move      `json:"move,omitzero"`
	Moved     Moved     `json:"moved,omitzero"`
	Suspicion Suspicion `json:"doubt,omitzero"`
	// These three are for a recovery. ResumedAt is the snapshot that this generation started from.
	RecoverAfter time.Duration `json:"recover_after,omitempty"`
	Deadline     time.Time     `json:"deadline,omitzero"`
	ResumedAt    string        `json:"resumed_at,omitempty"`
	// DataKey is in the store that its node writes to.
	DataKey string `json:"data_key,omitempty"`

	Pool    string `json:"pool"` // empty for the sandbox of a plain job, whose Record is stored nowhere
	JobID   string `json:"job_id"`
	AllocID string `json:"alloc_id"`
	NodeID  string `json:"node_id"`

	// Building is the build for whose steps it runs. Such a sandbox is in no list.
	Building string `json:"building,omitempty"`

	Template  string    `json:"template"`
	Build     string    `json:"build,omitempty"`
	StartedAt time.Time `json:"started_at"`
	VCPUs     int       `json:"vcpus,omitempty"`
	MemoryMiB int       `json:"memory_mib,omitempty"`
	DiskMiB   int       `json:"disk_mib,omitempty"`
	VMM       string    `json:"vmm,omitempty"`

	// Timeout is what its creator asked for, and what a resume gives it by default.
	Timeout   time.Duration  `json:"timeout,omitempty"`
	Lifecycle spec.Lifecycle `json:"lifecycle,omitzero"`
	// Retention is its pool's, as of its create. Nil is the default.
	Retention *time.Duration `json:"retention,omitempty"`
	// Reboots are the times at which its guest has lately rebooted.
	Reboots []time.Time `json:"reboots,omitempty"`
	// Origin is the snapshot that it was forked or created from.
	Origin string `json:"origin,omitempty"`
	// Rewinds are the latest, oldest first.
	Rewinds []Jump `json:"rewinds,omitempty"`

	Metadata map[string]string `json:"metadata,omitempty"`
	Ingress  spec.Ingress      `json:"ingress,omitzero"`
	Egress   EgressRecord      `json:"egress,omitzero"`
	// Request is the name of its idempotency key's Variable.
	Request string `json:"request,omitempty"`

	// ColdReason says why its last start found no warm slot.
	ColdReason string  `json:"cold_reason,omitempty"`
	Ending     Ending  `json:"ending,omitzero"`
	Account    Account `json:"account,omitzero"`
}

// storedRecord is a record's JSON. The field for the state is not exported from Record, so that only this package can set it.
type storedRecord struct {
	plainRecord
	State State `json:"state,omitempty"`
}

type plainRecord Record

func (r Record) MarshalJSON() ([]byte, error) {
	return json.Marshal(storedRecord{plainRecord(r), r.state})
}

func (r *Record) UnmarshalJSON(text []byte) error {
	stored := storedRecord{plainRecord(*r), r.state}
	err := json.Unmarshal(text, &stored)
	*r = Record(stored.plainRecord)
	r.state = stored.State
	return err
}

// TakesRoom reports whether the sandbox has a VM, or a node has been asked for one.
func (r Record) TakesRoom() bool {
	return r.state == Running || (r.state == Paused && r.Start.NodeID != "")
}

// Jump is a rewind in a sandbox's history, by the clock that dates its snapshots.
type Jump struct {
	At time.Time `json:"at"`
	To time.Time `json:"to"`
}

// EgressRecord goes with one egress policy of a sandbox.
type EgressRecord struct {
	// Digest identifies that policy.
	Digest string `json:"digest,omitempty"`
	Note   string `json:"note,omitempty"`
	// Policy is nil if it is too long to keep.
	Policy *policy.Policy `json:"policy,omitempty"`
	// HeaderSets are in Vault. Forks share them, and each goes with the last record that names it.
	HeaderSets []string `json:"header_sets,omitempty"`
	// KeyID is the API key that made them, to whose secrets they may refer.
	KeyID string `json:"key_id,omitempty"`
}

// State is the stored part of a record's phase: whether the sandbox has a VM.
type State string

const (
	Running State = ""
	Paused  State = "paused"
	// Ended is final. The leader removes such a record, and what belongs to it.
	Ended State = "ended"
)

// State may still say Running of a sandbox that its node has paused or ended. Package tracker finds out.
func (r Record) State() State { return r.state }

// Phase is where a sandbox is in its life. It follows from the record, and is not stored.
type Phase string

// The phases of a sandbox whose State is Running.
const (
	// PhaseRunning means that it has a VM, on a node that is up.
	PhaseRunning Phase = "running"
	// PhaseSuspect means that Nomad calls its node down, and the leader waits for the VM's lease to lapse.
	PhaseSuspect Phase = "suspect"
	// PhaseLost means that its node is down, and it has no snapshot to go on from.
	PhaseLost Phase = "lost"
)

// The phases of a sandbox whose State is Paused, and the last phase of all.
const (
	// PhasePaused means that it has no VM, and can be resumed from a snapshot.
	PhasePaused Phase = "paused"
	// PhaseCrashed is a pause at what a dead VM left. Traffic does not wake the sandbox, and it expires.
	PhaseCrashed Phase = "crashed"
	// PhaseMoving is a pause that the user did not ask for. The leader resumes the sandbox by itself.
	PhaseMoving Phase = "moving"
	// PhaseStarting means that one replica is starting the sandbox's next VM.
	PhaseStarting Phase = "starting"
	// PhaseEnded means that it will never run again.
	PhaseEnded Phase = "ended"
)

func (r Record) Phase() Phase {
	switch {
	case r.state == Ended:
		return PhaseEnded
	case r.Lost():
		return PhaseLost
	case r.Suspect():
		return PhaseSuspect
	case r.state == Running:
		return PhaseRunning
	case r.Starting():
		return PhaseStarting
	case r.Moving():
		return PhaseMoving
	case r.Pause.Code.Crash():
		return PhaseCrashed
	}
	return PhasePaused
}

// ErrPaused is the error for a request that needs a paused sandbox running.
func ErrPaused(id string) error {
	return fault.New(fault.SandboxPaused, "sandbox %s is paused; resume it with `yurt resume %s`", id, id)
}

// ErrPaused is like the package's ErrPaused, but says more if no request can wake the sandbox.
func (r Record) ErrPaused() error {
	if r.Pause.Wakeable() {
		return ErrPaused(r.ID)
	} else if !r.Pause.Code.Crash() {
		return fault.New(fault.SandboxPaused, "sandbox %s is paused without its memory, so no request wakes it; boot it with `yurt resume %[1]s`", r.ID)
	}
	return fault.New(fault.SandboxPaused, "sandbox %s is paused, because %s; `yurt logs %[1]s` says more, and `yurt resume %[1]s` goes on from what was saved", r.ID, r.Pause.Reason)
}

func (r Record) ErrEnded() error {
	return fault.New(fault.SandboxNotFound, "there is no sandbox %q; it ended at %s, because %s (%s)",
		r.ID, r.Ending.At.Format(time.RFC3339), r.Ending.Reason, r.CodedEnding(r.Ending.At).Code)
}

// NotFound is the error for a sandbox that does not exist, has ended or is another tenant's.
func NotFound(id string) error {
	return fault.New(fault.SandboxNotFound, "there is no sandbox %.64q; it may have timed out or been destroyed", id)
}
