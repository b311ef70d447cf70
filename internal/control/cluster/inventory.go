package cluster

import (
	"context"
	"sync"

	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
)

// Describe asks one node about a sandbox. Unlike the tracker, it does not follow a sandbox that has paused or moved.
func (ns *Nodes) Describe(ctx context.Context, nodeID, id string) (nodeapi.Sandbox, error) {
	n, err := ns.Client(ctx, nodeID)
	if err != nil {
		return nodeapi.Sandbox{}, err
	}
	return n.Get(ctx, id)
}

func (ns *Nodes) List(ctx context.Context, nodeID string) ([]nodeapi.Sandbox, error) {
	n, err := ns.Client(ctx, nodeID)
	if err != nil {
		return nil, err
	}
	return n.List(ctx)
}

// Discard destroys a sandbox that its creator does not want after all, even if ctx has ended.
func (ns *Nodes) Discard(ctx context.Context, nodeID, id string) {
	ctx, cancel := nomadcall.Detach(ctx)
	defer cancel()
	err := ns.Call(ctx, nodeID, func(n nodeapi.Node) error { return n.Destroy(ctx, id) })
	if err != nil && fault.CodeOf(err) != fault.SandboxNotFound {
		ns.log.Warn("an unwanted sandbox could not be destroyed yet", "sandbox", id, "error", err)
	}
}

// Inventory is what the nodes say that they run.
type Inventory struct {
	Answered  map[string]bool // by node id
	Sandboxes map[string]VM   // by sandbox id, in its latest generation
	Allocs    map[string]VM   // by allocation id
}

// VM is a slot or a sandbox, and where it is.
type VM struct {
	nodeapi.Sandbox
	NodeID string
}

func (ns *Nodes) takeInventory(ctx context.Context) (Inventory, error) {
	r := Inventory{Answered: map[string]bool{}, Sandboxes: map[string]VM{}, Allocs: map[string]VM{}}
	var mu sync.Mutex
	err := ns.Each(ctx, func(ctx context.Context, id string, n nodeapi.Node) {
		sandboxes, err := n.List(ctx)
		if ns.logSilence(id, err); err != nil {
			return
		}
		mu.Lock()
		defer mu.Unlock()
		r.Answered[id] = true
		for _, s := range sandboxes {
			r.Allocs[s.AllocID] = VM{s, id}
			if s.Generation >= r.Sandboxes[s.ID].Generation {
				r.Sandboxes[s.ID] = VM{s, id}
			}
		}
	})
	return r, err
}

// logSilence logs when a node stops answering and when it is back, and not at each inventory in between.
func (ns *Nodes) logSilence(id string, err error) {
	if err == nil {
		if _, was := ns.silent.LoadAndDelete(id); was {
			ns.log.Info("a node lists its sandboxes again", "node", id)
		}
	} else if _, already := ns.silent.LoadOrStore(id, true); !already {
		ns.log.Warn("a node did not list its sandboxes", "node", id, "error", err)
	}
}

// Abandon ends the sandbox in an allocation unsaved, if its node is in reach.
func (ns *Nodes) Abandon(ctx context.Context, nodeID, allocID string) {
	ctx, cancel := context.WithTimeout(ctx, AnswerTimeout)
	defer cancel()
	err := ns.Call(ctx, nodeID, func(n nodeapi.Node) error { return n.Abandon(ctx, allocID) })
	if err != nil {
		ns.log.Debug("a node was not told to abandon a sandbox", "node", nodeID, "alloc", allocID, "error", err)
	}
}

// Silent reports whether the node failed to answer when it was last asked for its VMs.
func (ns *Nodes) Silent(id string) bool {
	_, silent := ns.silent.Load(id)
	return silent
}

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
