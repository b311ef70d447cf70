package lifecycle

import (
	"slices"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/spec"
)

// maxRewinds bounds what a record remembers of its history's shape.
const maxRewinds = 48

// Start is a resume, rewind or move that is under way. It is a lock, which lets one replica at a time
// start the sandbox's next VM. It also tells whoever finds that replica dead where to look for the VM.
type Start struct {
	Holder Holder `json:"holder"`
	// Beat changes while the holder lives. Others time that by their own clocks.
	Beat int `json:"beat,omitempty"`
	// NodeID is the one node that may have a VM of generation Record.Issued. It is written before that is asked for.
	NodeID string `json:"node_id,omitempty"`
	// To is the time of the snapshot that a rewind is claiming.
	To time.Time `json:"to,omitzero"`
}

// Holder is a random name, which a replica makes for each start that it takes.
type Holder string

func (h Holder) holder() Holder { return h }

// startStep is a change that only the holder of the start may make.
type startStep interface{ holder() Holder }

// ErrStartLost tells a replica that another has taken it for dead, and settled its start.
var ErrStartLost = fault.New(fault.Unavailable, "another replica took over the sandbox's start; try again")

// Starting reports whether a replica holds the start.
func (r Record) Starting() bool { return r.Start.Holder != "" }

// TakeStart takes the lock, if nobody has it and the sandbox is still in that generation.
type TakeStart struct {
	By         Holder
	Generation int
}

func (c TakeStart) apply(r *Record, _ time.Time) error {
	if r.Starting() || r.Generation != c.Generation {
		return ErrRefused
	}
	r.Start = Start{Holder: c.By}
	return nil
}

// RenewStart shows that the holder lives.
type RenewStart struct{ Holder }

func (RenewStart) apply(r *Record, _ time.Time) error {
	r.Start.Beat++
	return nil
}

// IssueGeneration gives out the next generation, for a VM on one node. The VM before it has ended at Pause.
type IssueGeneration struct {
	Holder
	NodeID string
	Pause  Pause
	// To is as in Start.
	To time.Time
}

func (c IssueGeneration) apply(r *Record, _ time.Time) error {
	r.state, r.Pause = Paused, c.Pause
	r.Issued, r.Start.NodeID, r.Start.To = r.Issued+1, c.NodeID, c.To
	return nil
}

// VM is what a record keeps of the VM that a node has started.
type VM struct {
	Pool, JobID, AllocID, VMM string
	Lifecycle                 spec.Lifecycle
	RecoverAfter              time.Duration
	Deadline                  time.Time
	// Snapshot is the one that it started from.
	Snapshot string
}

// FinishStart makes the VM of the issued generation the sandbox, and gives up the lock.
type FinishStart struct {
	Holder
	VM         VM
	ColdReason string
}

func (c FinishStart) apply(r *Record, now time.Time) error {
	r.runIn(c.VM, now)
	r.ColdReason = c.ColdReason
	return nil
}

// Outcome is what came of a generation that was issued. The zero Outcome is no VM at all.
type Outcome struct {
	// VM is set if that generation runs, and Pause if it ran and has paused again.
	VM    *VM
	Pause *Pause
}

// SettleStart ends a start whose holder has given up or died, if the record still has that Start and Issued.
// A VM that came of the start has gone on from the snapshot, so that VM becomes the sandbox.
type SettleStart struct {
	Start   Start
	Issued  int
	Outcome Outcome
}

func (c SettleStart) apply(r *Record, now time.Time) error {
	switch {
	case r.Start != c.Start || r.Issued != c.Issued:
		return ErrRefused
	case c.Outcome.VM != nil:
		r.runIn(*c.Outcome.VM, now)
	case c.Outcome.Pause != nil:
		r.advance(now)
		r.pauseAt(*c.Outcome.Pause)
	}
	r.Start = Start{}
	return nil
}

// advance makes the generation that was issued last the record's own, and ends the start and any move.
func (r *Record) advance(now time.Time) {
	if !r.Start.To.IsZero() {
		kept := r.Rewinds[max(0, len(r.Rewinds)-maxRewinds+1):]
		r.Rewinds = append(slices.Clone(kept), Jump{At: r.Pause.Time, To: r.Start.To})
	}
	r.Generation, r.NodeID, r.Start, r.Suspicion = r.Issued, r.Start.NodeID, Start{}, Suspicion{}
	if r.Moving() && r.Move.Cause != CauseReboot {
		r.Moved = Moved{From: r.Move.From, Cause: r.Move.Cause, At: now, Lost: r.Move.Lost}
	}
	r.Move = Move{}
}

func (r *Record) runIn(vm VM, now time.Time) {
	r.advance(now)
	r.state, r.Pause, r.ColdReason = Running, Pause{}, ""
	r.Pool, r.JobID, r.AllocID, r.VMM, r.Lifecycle = vm.Pool, vm.JobID, vm.AllocID, vm.VMM, vm.Lifecycle
	r.RecoverAfter, r.Deadline, r.ResumedAt = vm.RecoverAfter, vm.Deadline.UTC(), vm.Snapshot
}
