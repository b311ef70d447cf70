package lifecycle

// State is the stored part of a record's phase: whether the sandbox has a VM.
type State string

// The states of a record.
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

// Phase returns the one that the record is in.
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
