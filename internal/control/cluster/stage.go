package cluster

import (
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
)

// Stage is how far a slot has come. Up to StageWarm, a later stage is worth more.
type Stage int

// The stages. Code compares them, so their order matters.
const (
	StageUnplaced  Stage = iota // waiting for the scheduler, or for room
	StageSilent                 // on a node that does not answer
	StageStarting               // placed, and its node has not heard yet; or just retired
	StagePreparing              // its VM is being restored
	StageWarm                   // ready to be claimed
	StageClaiming               // a create is waiting for it
	StageClaimed                // somebody's sandbox
	StageEnding                 // over, but Nomad still counts its resources
	StageStranded               // on a node that Nomad has lost
	StageDead                   // nothing is left but the job
)

// StageOf returns the stage of a slot that its node lists in that state.
func StageOf(state lifecycle.VMState) Stage {
	switch state {
	case nodeapi.Preparing:
		return StagePreparing
	case nodeapi.Warm:
		return StageWarm
	case nodeapi.Running, nodeapi.Pausing:
		return StageClaimed
	default: // also a state from a newer node: such a slot is left alone
		return StageClaiming
	}
}
