package catalog

import (
	"context"
	"strings"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/node"
)

// allocSet is the allocations that hold room on a node, by their id.
type allocSet map[string]*nomad.AllocationListStub

func (c *Catalog) fetchAllocs(q *nomad.QueryOptions, _ allocSet) (allocSet, uint64, error) {
	q.Filter = `ClientStatus == "pending" or ClientStatus == "running" or ClientStatus == "unknown"`
	q.Params = map[string]string{"task_states": "false"}
	stubs, meta, err := c.nomad.Allocations().List(q)
	if err != nil {
		return nil, 0, nomadFailure(err, "list allocations")
	}
	set := make(allocSet, len(stubs))
	for _, stub := range stubs {
		set[stub.ID] = stub
	}
	return set, meta.LastIndex, nil
}

// stage is how far a slot has come. Up to stageWarm, a later stage is worth more.
type stage int

const (
	stageUnplaced  stage = iota // waiting for the scheduler, or for room
	stageSilent                 // on a node that does not answer
	stageStarting               // placed, and its node has not heard yet; or just retired
	stagePreparing              // its VM is being restored
	stageWarm                   // ready to be claimed
	stageClaiming               // a create is waiting for it
	stageClaimed                // somebody's sandbox
	stageEnding                 // over, but Nomad still counts its resources
	stageStranded               // on a node that Nomad has lost
	stageDead                   // nothing is left but the job
)

// slot is one job made from a pool, as Nomad and its node see it.
type slot struct {
	kind
	id      jobID
	job     *nomad.JobListStub
	stage   stage
	allocID string // empty while unplaced
	nodeID  string
	// sandboxID is set from stagePreparing to stageClaimed, if the node answered.
	sandboxID string
}

// free reports whether the slot could still be claimed, now or later.
func (s *slot) free() bool { return s.stage <= stageWarm }

// claimable reports whether its node would give the slot to a claim now.
func (s *slot) claimable() bool { return s.stage == stagePreparing || s.stage == stageWarm }

// ordered reports whether a create made the slot for itself, and not the keeper.
func (s *slot) ordered() bool {
	suffix := strings.TrimPrefix(s.id.name, s.pool+"/")
	return strings.HasPrefix(suffix, "dispatch-"+coldPrefix+"-") || strings.HasPrefix(suffix, customPrefix+"-")
}

func kindOf(job *nomad.JobListStub) kind {
	return kind{job.Namespace, job.Meta[poolMeta], job.Meta[revisionMeta]}
}

// survey is a look at every pool and slot. It is read only.
type survey struct {
	pools  map[jobID]*pool
	slots  map[jobID]*slot
	allocs allocSet
	roster roster
}

// takeSurvey reads in the order in which a slot comes to be: job, allocation, VM. So a slot that
// moves on meanwhile is seen at a stage that it really had.
func (c *Catalog) takeSurvey(ctx context.Context) (*survey, error) {
	jobs, err := c.jobs.fresh(ctx)
	if err != nil {
		return nil, err
	}
	allocs, err := c.allocs.fresh(ctx)
	if err != nil {
		return nil, err
	}
	r, err := c.rosters.get(ctx)
	if err != nil {
		return nil, err
	}
	return newSurvey(jobs, allocs, c.hosts.cached(), r, c.records.tagged), nil
}

func newSurvey(jobs jobSet, allocs allocSet, hosts map[string]host, r roster, recorded func(allocID string) bool) *survey {
	s := &survey{pools: jobs.pools, slots: make(map[jobID]*slot, len(jobs.slots)), allocs: allocs, roster: r}
	for id, job := range jobs.slots {
		s.slots[id] = &slot{kind: kindOf(job), id: id, job: job}
		if job.Status == "dead" {
			s.slots[id].stage = stageDead
		}
	}
	for _, alloc := range allocs {
		sl := s.slots[jobID{alloc.Namespace, alloc.JobID}]
		if sl == nil {
			continue
		}
		h, listed := r.allocs[alloc.ID]
		if !listed && sl.sandboxID != "" {
			continue // `nomad alloc stop` makes a second allocation; the one with the VM counts
		}
		sl.allocID, sl.nodeID, sl.sandboxID = alloc.ID, alloc.NodeID, h.ID
		machine, known := hosts[alloc.NodeID]
		switch {
		case known && !machine.up:
			sl.stage = stageStranded
		case alloc.DesiredStatus != nomad.AllocDesiredStatusRun:
			sl.stage = stageEnding
		case listed:
			sl.stage = stageOf(h.State)
		case !r.answered[alloc.NodeID] && recorded(alloc.ID):
			sl.stage = stageClaimed
		case !r.answered[alloc.NodeID]:
			sl.stage = stageSilent
		case recorded(alloc.ID):
			sl.stage = stageEnding
		default:
			sl.stage = stageStarting
		}
	}
	return s
}

func stageOf(state node.State) stage {
	switch state {
	case node.Preparing:
		return stagePreparing
	case node.Warm:
		return stageWarm
	case node.Running, node.Pausing:
		return stageClaimed
	default: // also a state from a newer node: such a slot is left alone
		return stageClaiming
	}
}
