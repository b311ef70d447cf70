package lifecycle

import (
	"cmp"
	"slices"
)

// VMState is where one VM stands on its node. A sandbox has a new VM each time that it is resumed.
type VMState string

const (
	// VMPreparing means that it is being restored from its template.
	VMPreparing VMState = "preparing"
	// VMWarm means that it is a pool's slot, frozen until a request claims it.
	VMWarm VMState = "warm"
	// VMClaiming means that a request has it, and its guest is being woken.
	VMClaiming VMState = "claiming"
	// VMRunning means that it has a user.
	VMRunning VMState = "running"
	// VMPausing means that it is being saved, after which it ends. So is the disk of a VM that has crashed.
	VMPausing VMState = "pausing"
	// VMEnded means that it is gone, or is being removed.
	VMEnded VMState = "ended"
)

// VMEvent is something that happens to a VM.
type VMEvent string

const (
	KeepWarm   VMEvent = "keep warm"
	BeginClaim VMEvent = "begin claim"
	BeginRun   VMEvent = "begin run"
	BeginPause VMEvent = "begin pause"
	FailPause  VMEvent = "fail pause"
	EndVM      VMEvent = "end"
)

// VMRule gives the states in which an event may happen, and the state that it leads to.
type VMRule struct {
	Event VMEvent
	In    []VMState
	To    VMState
}

// VMTransitions is the one table of them. A plain job's VM is never a slot, so it goes from preparing to running.
var VMTransitions = []VMRule{
	{KeepWarm, []VMState{VMPreparing}, VMWarm},
	{BeginClaim, []VMState{VMWarm}, VMClaiming},
	{BeginRun, []VMState{VMPreparing, VMClaiming}, VMRunning},
	{BeginPause, []VMState{VMRunning, VMPausing}, VMPausing},
	{FailPause, []VMState{VMPausing}, VMRunning},
	{EndVM, []VMState{VMPreparing, VMWarm, VMClaiming, VMRunning, VMPausing}, VMEnded},
}

// VMStatus holds a VM's state, which only Apply can change. The zero value is VMPreparing.
type VMStatus struct{ state VMState }

func (v VMStatus) State() VMState { return cmp.Or(v.state, VMPreparing) }

func (v VMStatus) Is(states ...VMState) bool { return slices.Contains(states, v.State()) }

// Unclaimed reports whether the VM has no user yet.
func (v VMStatus) Unclaimed() bool { return v.Is(VMPreparing, VMWarm) }

// InUse reports whether the VM holds a user's work.
func (v VMStatus) InUse() bool { return v.Is(VMRunning, VMPausing) }

// Apply reports false, and changes nothing, if the VM's state does not allow the event.
func (v *VMStatus) Apply(event VMEvent) bool {
	for _, rule := range VMTransitions {
		if rule.Event == event && v.Is(rule.In...) {
			v.state = rule.To
			return true
		}
	}
	return false
}

func (v VMStatus) MarshalText() ([]byte, error) { return []byte(v.State()), nil }

func (v *VMStatus) UnmarshalText(text []byte) error {
	v.state = VMState(text)
	return nil
}
