package pool

import (
	"context"
	"strings"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/sorted"
)

// UnheardTenants returns the tenants that may have a sandbox which neither a record nor the inventory shows: that of
// a plain job, on a node that did not answer. It reads Nomad's own list of nodes, since a node whose plugin is down
// has no endpoint, and is not in Nodes.Hosts.
func (ps *Pools) UnheardTenants(ctx context.Context, allocs cluster.Allocs, r cluster.Inventory) (map[string]bool, error) {
	stubs, _, err := ps.nomad.Nodes().List(nomadcall.Query(ctx, ""))
	if err != nil {
		return nil, nomadcall.Failure(err, "list nodes")
	}
	return tenantsOnSilentNodes(stubs, allocs, r, ps.Current.Cached()), nil
}

func tenantsOnSilentNodes(nodes []*nomad.NodeListStub, allocs cluster.Allocs, r cluster.Inventory, jobs Set) map[string]bool {
	silent, tenants := map[string]bool{}, map[string]bool{}
	for _, n := range nodes {
		silent[n.ID] = n.Drivers[cluster.DriverName] != nil && !r.Answered[n.ID]
	}
	for _, alloc := range allocs {
		if silent[alloc.NodeID] && jobs.Slots[cluster.JobID{Tenant: alloc.Namespace, Name: alloc.JobID}] == nil {
			tenants[alloc.Namespace] = true
		}
	}
	return tenants
}

// Slot is one job made from a pool, as Nomad and its node see it.
type Slot struct {
	Kind
	ID      cluster.JobID
	Job     *nomad.JobListStub
	Stage   cluster.Stage
	AllocID string // empty while unplaced
	NodeID  string
	// SandboxID is set from StagePreparing to StageClaimed, if the node answered.
	SandboxID string
	// Booting is set while it fetches or boots its template for its node.
	Booting bool
}

// Free reports whether the slot could still be claimed, now or later.
func (s *Slot) Free() bool { return s.Stage <= cluster.StageWarm }

// Claimable reports whether its node would give the slot to a claim now.
func (s *Slot) Claimable() bool {
	return s.Stage == cluster.StagePreparing || s.Stage == cluster.StageWarm
}

// Ordered reports whether a create made the slot for itself, and not the leader.
func (s *Slot) Ordered() bool {
	suffix := strings.TrimPrefix(s.ID.Name, s.PoolName+"/")
	return strings.HasPrefix(suffix, "dispatch-"+ColdPrefix+"-") || strings.HasPrefix(suffix, customPrefix+"-")
}

// Primer reports whether the slot was made so that a new node fetches its template.
func (s *Slot) Primer() bool { return strings.HasPrefix(s.ID.Name, s.PoolName+"/"+PrimerPrefix+"-") }

// Reserved reports whether the slot is kept for one move.
func (s *Slot) Reserved() bool { return strings.HasPrefix(s.Revision, ReservedPrefix) }

// KindOf reads a slot's kind from the meta that MakeSlot gave its job.
func KindOf(job *nomad.JobListStub) Kind {
	return Kind{job.Namespace, job.Meta[PoolMeta], job.Meta[RevisionMeta]}
}

// Overview is a look at every pool and slot. It is read only.
type Overview struct {
	// Began is when the first list was asked for. What happened before is in the overview.
	Began     time.Time
	Pools     map[cluster.JobID]*Pool
	Slots     map[cluster.JobID]*Slot
	Allocs    cluster.Allocs
	Inventory cluster.Inventory
}

// takeOverview reads in the order in which a slot comes to be: job, allocation, VM. So a slot that
// moves on meanwhile is seen at a stage that it really had.
func (ps *Pools) takeOverview(ctx context.Context) (*Overview, error) {
	began := time.Now()
	jobs, err := ps.Current.Fresh(ctx)
	if err != nil {
		return nil, err
	}
	allocs, err := ps.jobs.Allocs.Fresh(ctx)
	if err != nil {
		return nil, err
	}
	r, err := ps.nodes.Inventory.Get(ctx)
	if err != nil {
		return nil, err
	}

	hosts := ps.nodes.Hosts.Cached()
	s := &Overview{Began: began, Pools: jobs.Pools, Slots: make(map[cluster.JobID]*Slot, len(jobs.Slots)), Allocs: allocs, Inventory: r}
	for id, job := range jobs.Slots {
		s.Slots[id] = &Slot{Kind: KindOf(job), ID: id, Job: job}
		if job.Status == "dead" {
			s.Slots[id].Stage = cluster.StageDead
		}
	}
	for _, alloc := range sorted.Map(allocs) {
		sl := s.Slots[cluster.JobID{Tenant: alloc.Namespace, Name: alloc.JobID}]
		if sl == nil {
			continue
		}
		h, listed := r.Allocs[alloc.ID]
		if !listed && sl.SandboxID != "" {
			continue // `nomad alloc stop` makes a second allocation; the one with the VM counts
		}
		sl.AllocID, sl.NodeID, sl.SandboxID, sl.Booting = alloc.ID, alloc.NodeID, h.ID, h.Booting
		machine, known := hosts[alloc.NodeID]
		switch {
		case known && !machine.Up:
			sl.Stage = cluster.StageStranded
		case alloc.DesiredStatus != nomad.AllocDesiredStatusRun:
			sl.Stage = cluster.StageEnding
		case listed:
			sl.Stage = cluster.StageOf(h.State)
		case !r.Answered[alloc.NodeID] && ps.records.Tagged(alloc.ID):
			sl.Stage = cluster.StageClaimed
		case !r.Answered[alloc.NodeID]:
			sl.Stage = cluster.StageSilent
		case ps.records.Tagged(alloc.ID):
			sl.Stage = cluster.StageEnding
		default:
			sl.Stage = cluster.StageStarting
		}
	}
	return s, nil
}
