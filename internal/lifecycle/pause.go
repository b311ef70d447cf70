package lifecycle

import (
	"encoding/json"
	"fmt"
	"strings"
	"time"
)

// Pause is a node's word that it has ended one generation of a sandbox at a snapshot.
// It is how the API learns of a pause that it did not ask for, or did not live to record.
type Pause struct {
	Generation int       `json:"generation"`
	Snapshot   string    `json:"snapshot"`
	Time       time.Time `json:"time"`
	Code       Reason    `json:"code,omitempty"`
	Reason     string    `json:"reason"`
	// Deadline is when the sandbox would have timed out.
	Deadline time.Time `json:"deadline,omitzero"`
	// Stopped is when Nomad stopped its task, if that is what began the pause.
	Stopped time.Time `json:"stopped,omitzero"`
	// Lost is set if the VM was lost unsaved. Nothing that it did in that long before Time is in the snapshot.
	Lost time.Duration `json:"lost,omitempty"`
	// DiskOnly is set if the pause was asked to store no memory, and stored none.
	DiskOnly bool `json:"disk_only,omitempty"`
}

// Wakeable reports whether traffic may resume the sandbox. It may not boot one, since the process that it is meant for is gone.
func (p Pause) Wakeable() bool { return !p.DiskOnly && !p.Code.Crash() }

// UnmarshalJSON works out the code of a pause that the first release stored, which has none.
func (p *Pause) UnmarshalJSON(text []byte) error {
	type plain Pause
	if err := json.Unmarshal(text, (*plain)(p)); err != nil || p.Code != "" || p.Reason == "" {
		return err
	}
	switch says := func(words string) bool { return strings.Contains(p.Reason, words) }; {
	case p.Lost > 0:
		p.Code = NodeDown
	case !p.Stopped.IsZero():
		p.Code = Stopped
	case says("timeout"):
		p.Code = Timeout
	case says("idle"):
		p.Code = Idle
	case says("revoked"):
		p.Code = KeyRevoked
	default: // never a crash, since that would put a limit on a pause that was promised none
		p.Code = Requested
	}
	return nil
}

// Died says where a sandbox stands whose VM, which had started at began, went down with its node.
func Died(generation int, snapshot string, taken, began time.Time) Pause {
	return Pause{
		Generation: generation, Snapshot: snapshot, Time: time.Now().UTC(), Code: NodeDown, Reason: "its node went down",
		Lost: max(min(time.Since(taken), time.Since(began)), time.Millisecond),
	}
}

// NotePause copies a node's Pause into the record, unless that is already in a later generation.
type NotePause struct{ Pause Pause }

func (c NotePause) apply(r *Record, _ time.Time) error {
	if r.Generation > c.Pause.Generation {
		return ErrRefused
	}
	r.pauseAt(c.Pause)
	return nil
}

// pauseAt makes the record that of a sandbox whose VM has ended at a snapshot, and decides whether the leader starts it again.
func (r *Record) pauseAt(pause Pause) {
	r.state, r.Pause, r.Suspicion = Paused, pause, Suspicion{}
	switch {
	case r.Building != "" || pause.Code == JobStopped: // a build cannot go on without the command that it was running
		r.end(pause.Time, pause.Code, pause.Reason)
	case pause.Code.Crash():
		r.Move = Move{}
	case pause.Code == Rebooted:
		r.reboot()
	case pause.Lost > 0:
		r.Move = Move{From: r.NodeID, Cause: CauseNodeDown, Lost: pause.Lost}
	case r.Move.Cause == CauseDrain && pause.Code == Requested:
		r.Pause.Code, r.Pause.Reason = Drained, StopReasons[Drained]
	case !pause.Stopped.IsZero() && !r.Moving():
		r.Move = Move{From: r.NodeID, Cause: CauseStop}
	}
}

func (r *Record) reboot() {
	var allowed bool
	if r.Reboots, allowed = CountReboot(r.Reboots, r.Pause.Time); allowed {
		r.Move = Move{From: r.NodeID, Cause: CauseReboot}
		return
	}
	r.Move, r.Pause.Code = Move{}, Crashed
	r.Pause.Reason = fmt.Sprintf("its guest rebooted more than %d times in an hour", MaxReboots)
}

// Reason is why a sandbox paused or ended. Programs match on it, so a released value never changes.
type Reason string

// The reasons for a pause that saved the sandbox whole.
const (
	Requested  Reason = "requested"
	Idle       Reason = "idle"
	Rewind     Reason = "rewind"
	KeyRevoked Reason = "key_revoked"
	DiskFull   Reason = "disk_full"
	Drained    Reason = "drained"
	Preempted  Reason = "preempted"
	// Stopped is any other stop of the sandbox's task, such as by `nomad alloc stop`.
	Stopped Reason = "stopped"
)

// The reasons for a pause of a sandbox whose VM has died.
const (
	Crashed       Reason = "crashed"
	PoweredOff    Reason = "powered_off"
	Rebooted      Reason = "rebooted"
	OutOfMemory   Reason = "out_of_memory"
	NodeRestarted Reason = "node_restarted"
	// NodeDown also ends a sandbox that cannot be recovered, if its node stays away.
	NodeDown Reason = "node_down"
	// Lost means that its node no longer has it, and left no word of why.
	Lost Reason = "lost"
)

// The reasons for an end. Timeout pauses a sandbox whose lifecycle says so.
const (
	Killed     Reason = "killed"
	Timeout    Reason = "timeout"
	JobStopped Reason = "job_stopped"
	// Expired ends a crashed sandbox that nobody resumed within its retention.
	Expired Reason = "expired"
	// Exited is the end of a plain job's command.
	Exited Reason = "exited"
)

// Crash reports whether the VM died, and yurt does not start it again by itself.
// Its owner should see that before anything runs, so traffic does not wake such a sandbox.
func (r Reason) Crash() bool {
	return r == Crashed || r == PoweredOff || r == OutOfMemory || r == NodeRestarted || r == Lost
}

// intended reports whether an end is one that the sandbox's owner asked for, or was told of in advance.
func (r Reason) intended() bool {
	return r == Killed || r == Timeout || r == JobStopped || r == Expired || r == Exited
}

// StopReasons put into words why Nomad stopped a task.
var StopReasons = map[Reason]string{
	JobStopped: "its Nomad job was stopped",
	Preempted:  "a job of higher priority took its room",
	Drained:    "its node is being drained",
	Stopped:    "Nomad stopped its task",
}
