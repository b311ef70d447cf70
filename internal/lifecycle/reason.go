package lifecycle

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
