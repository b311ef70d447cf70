package sandbox

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"time"

	"github.com/yurt-sandbox/yurt/internal/atomicfile"
	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/node/console"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/spec"
	"github.com/yurt-sandbox/yurt/internal/template"
)

const (
	recordVersion = 1
	recordFile    = "sandbox.json"
	maxEvents     = 100
)

// Record is the stored part of a sandbox.
type Record struct {
	Version int    `json:"version"`
	ID      string `json:"id"`
	// VM names the directory and the cgroup. A sandbox has a new one each time that it is resumed.
	VM         string             `json:"vm"`
	Generation int                `json:"generation,omitempty"`
	MadeAt     time.Time          `json:"made_at"`
	Spec       Spec               `json:"spec"`
	VMM        string             `json:"vmm"`
	UID        int                `json:"uid"`
	Status     lifecycle.VMStatus `json:"state"`

	// GuestMiB is zero in the records of the first release.
	GuestMiB int `json:"guest_mib,omitempty"`

	HasCommand bool            `json:"has_command,omitempty"`
	StartedAt  time.Time       `json:"started_at,omitzero"`
	Deadline   time.Time       `json:"deadline,omitzero"`
	Egress     policy.Policy   `json:"egress"`
	Events     []nodeapi.Event `json:"events,omitempty"`

	Lifecycle spec.Lifecycle `json:"lifecycle,omitzero"`
	// Build is the id of the template's build, unless it is a built-in one or an image.
	Build    string            `json:"build,omitempty"`
	Still    bool              `json:"still,omitempty"`
	Template template.Snapshot `json:"template,omitzero"`
	// Head is the snapshot last taken or started from, and Baseline the VM's name for that content.
	Head     string `json:"head,omitempty"`
	Baseline string `json:"baseline,omitempty"`
	// HeadAt is when this VM took Head. It is zero if it started from that.
	HeadAt time.Time `json:"head_at,omitzero"`
	// Unconfirmed marks a resumed VM that has not yet seen the API's record name it.
	Unconfirmed bool `json:"unconfirmed,omitempty"`
	// Outbound is what the sandbox sent before this VM.
	Outbound nodeapi.Outbound `json:"outbound,omitzero"`
	// Stopped is when Nomad stopped the task of a sandbox that is to be paused first.
	Stopped time.Time `json:"stopped,omitzero"`
	// Revoked is set once the VM is frozen for good, since its tenant's key was revoked.
	Revoked bool `json:"revoked,omitempty"`
	// Crash is set once the VM has died. The sandbox is then pausing until its disk is saved.
	Crash *console.Crash `json:"crash,omitempty"`
	// Paused is set once a pause cannot be undone.
	Paused *lifecycle.Pause `json:"paused,omitempty"`
	// Marked is set once the store says so too.
	Marked bool `json:"marked,omitempty"`

	// StdoutRead and StderrRead count the command's output that has been passed on.
	StdoutRead int64 `json:"stdout_read,omitempty"`
	StderrRead int64 `json:"stderr_read,omitempty"`
	// LocalCopiedAt is when the last copy of Spec.LocalDir began.
	LocalCopiedAt time.Time `json:"local_copied_at,omitzero"`

	Outcome Outcome   `json:"outcome,omitzero"`
	EndedAt time.Time `json:"ended_at,omitzero"`
	// Reported is set once the store knows of the end.
	Reported bool `json:"reported,omitempty"`
	// Collected is set once the task's owner has taken the outcome.
	Collected bool `json:"collected,omitempty"`
	// Succeeded marks a slot whose task has gone on as another sandbox.
	Succeeded bool `json:"succeeded,omitempty"`
}

// save waits for the disk only if the sandbox is to outlive a power cut, which takes its VM.
func (r *Record) save(dir string) error {
	write := atomicfile.WriteVolatileJSON
	if r.canFallBack() || r.Crash != nil {
		write = atomicfile.WriteJSON
	}
	return write(filepath.Join(dir, recordFile), r, 0o600)
}

func LoadRecord(dir string) (Record, error) {
	data, err := os.ReadFile(filepath.Join(dir, recordFile))
	if err != nil {
		return Record{}, err
	}
	var r Record
	err = json.Unmarshal(data, &r)
	if r.Version > recordVersion {
		return Record{}, fmt.Errorf("the sandbox's record has version %d and this plugin reads up to %d; install the newer plugin again", r.Version, recordVersion)
	}
	return r, err
}

func (r *Record) note(e nodeapi.Event) {
	e.Time = time.Now()
	r.Events = append(r.Events[max(0, len(r.Events)-maxEvents+1):], e)
}

func (r *Record) view() nodeapi.Sandbox {
	spec := r.Spec
	return nodeapi.Sandbox{
		ID: r.ID, Tenant: spec.Tenant, State: r.Status.State(),
		Pool: spec.Pool, Revision: spec.Revision, JobID: spec.JobID, AllocID: spec.AllocID, Task: spec.Task,
		Template: spec.Template, VMM: r.VMM, VCPUs: spec.VCPUs, MemoryMB: spec.MemoryMB, DiskMB: spec.DiskMB,
		StartedAt: r.StartedAt, Deadline: r.Deadline, Egress: r.Egress, RecoverAfter: spec.RecoverAfter,
		Generation: r.Generation, Lifecycle: r.Lifecycle, Head: r.Head, Still: r.Still, Stopped: r.Stopped, Build: r.Build,
	}
}

func (r Record) running() bool { return r.Status.Is(lifecycle.VMRunning) }

// hasVM is false once a pause is past its point of no return, and after a crash.
func (r Record) hasVM() bool { return r.Paused == nil && r.Crash == nil }

func (r Record) recoverable() bool { return lifecycle.Recoverable(r.Spec.RecoverAfter, r.Lifecycle) }

func (r Record) needsLease() bool { return r.recoverable() || r.Unconfirmed }

// canFallBack reports whether the sandbox goes on from its last snapshot if the host restarts.
// The snapshot that a fork started from is another sandbox's, and does not count.
func (r Record) canFallBack() bool {
	return r.Status.InUse() && r.recoverable() && (r.Generation > 0 || !r.HeadAt.IsZero())
}

// pauseAt is the mark of a pause at that snapshot. The leader resumes a sandbox by itself only if Stopped is set.
func (r Record) pauseAt(snapshotID string, why lifecycle.Reason, reason string) lifecycle.Pause {
	paused := lifecycle.Pause{Generation: r.Generation, Snapshot: snapshotID, Time: time.Now().UTC(), Code: why, Reason: reason, Deadline: r.Deadline.UTC()}
	if why == lifecycle.Stopped {
		paused.Stopped = r.Stopped
	}
	return paused
}

const (
	// envFile has the variables of a pool's sandbox. The guest holds them only in its memory, which a crash or
	// a reboot takes. Like the disk beside it, the file goes into each snapshot, and is removed with the VM.
	envFile    = "env.json"
	envVersion = 1
)

type storedEnv struct {
	Version   int               `json:"version"`
	Variables map[string]string `json:"variables"`
}

// loadEnv gives nothing for a file that a power cut has torn, which must not cost the sandbox its disk.
func loadEnv(dir string) map[string]string {
	var stored storedEnv
	text, err := os.ReadFile(filepath.Join(dir, envFile))
	if err != nil || json.Unmarshal(text, &stored) != nil || stored.Version != envVersion {
		return nil
	}
	return stored.Variables
}

func addEnv(dir string, more map[string]string) error {
	if len(more) == 0 {
		return nil
	}
	return atomicfile.WriteVolatileJSON(filepath.Join(dir, envFile), storedEnv{envVersion, merged(loadEnv(dir), more)}, 0o600)
}

func removeEnv(dir string) error {
	return os.RemoveAll(filepath.Join(dir, envFile))
}

func merged(below, above map[string]string) map[string]string {
	all := map[string]string{}
	maps.Copy(all, below)
	maps.Copy(all, above)
	return all
}
