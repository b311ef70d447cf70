// Package pool is the pools and their slots, as Nomad has them.
//
// A pool is a parameterized Nomad job. A slot is one job made from it, whose VM waits to be claimed. Package claim turns a
// slot into a sandbox, and package refill keeps each pool at its size. What is in memory here is only a guess at where a
// slot is: the slot's node has the last word.
package pool

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/coalesce"
	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/control/records"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/hexid"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
)

// Pools is the pools' jobs and their slots. It is safe for concurrent use.
type Pools struct {
	Current *nomadcall.Feed[Set]
	// Overview joins Current with the allocations and the nodes' inventory.
	Overview *coalesce.Latest[*Overview]
	// FewSlots is the Size up to which a cluster counts as small. Only tests change it.
	FewSlots int

	nomad   *nomad.Client
	nodes   *cluster.Nodes
	jobs    *cluster.Jobs
	records *records.Mirror
	log     *slog.Logger

	vacancies vacancies
	onClaim   atomic.Pointer[func(Claim)]
}

// New returns Pools with empty caches. PollJobs, AllocPoller and NoteRecord keep them up to date.
func New(client *nomad.Client, nodes *cluster.Nodes, jobs *cluster.Jobs, mirror *records.Mirror, log *slog.Logger) *Pools {
	ps := &Pools{FewSlots: fewSlots, nomad: client, nodes: nodes, jobs: jobs, records: mirror, log: log}
	ps.Current = &nomadcall.Feed[Set]{Fetch: ps.fetchJobs}
	ps.Overview = &coalesce.Latest[*Overview]{Compute: ps.takeOverview}
	return ps
}

// Set is the jobs of pools and of their slots.
type Set struct {
	Pools map[cluster.JobID]*Pool
	Slots map[cluster.JobID]*nomad.JobListStub
	// Completed has the jobs of former slots, which only wait for Nomad's garbage collector.
	Completed []cluster.JobID
}

func (ps *Pools) fetchJobs(q *nomad.QueryOptions, previous Set) (Set, uint64, error) {
	// A slot inherits its pool's meta.
	q.Filter = strconv.Quote(WarmMeta) + " in Meta"
	stubs, meta, err := ps.nomad.Jobs().ListOptions(&nomad.JobListOptions{Fields: &nomad.JobListFields{Meta: true}}, q)
	if err != nil {
		return Set{}, 0, nomadcall.Failure(err, "list jobs")
	}
	set := Set{Pools: map[cluster.JobID]*Pool{}, Slots: map[cluster.JobID]*nomad.JobListStub{}}
	for _, stub := range stubs {
		id := cluster.JobID{Tenant: stub.Namespace, Name: stub.ID}
		switch known := previous.Pools[id]; {
		case !stub.ParameterizedJob && stub.Meta[PoolMeta] == "":
		case !stub.ParameterizedJob && cluster.Completed(stub):
			set.Completed = append(set.Completed, id)
		case !stub.ParameterizedJob:
			set.Slots[id] = stub
		case stub.Stop:
		case known != nil && *known.Job.JobModifyIndex == stub.JobModifyIndex:
			set.Pools[id] = known
		default:
			job, _, err := ps.nomad.Jobs().Info(id.Name, nomadcall.Query(q.Context(), id.Tenant))
			if nomadcall.Status(err) == http.StatusNotFound {
				continue
			} else if err != nil {
				return Set{}, 0, nomadcall.Failure(err, "read job "+id.Name)
			}
			p := readPool(job)
			if p.Problem != "" {
				ps.log.Error("a pool cannot be used", "tenant", id.Tenant, "pool", id.Name, "problem", p.Problem)
			}
			set.Pools[id] = p
		}
	}
	return set, meta.LastIndex, nil
}

// SlotsByNode counts the slots of all pools, by node id. It asks Nomad alone.
func SlotsByNode(ctx context.Context, client *nomad.Client) (map[string]int, error) {
	ps := New(client, nil, cluster.NewJobs(client, nil), nil, slog.New(slog.DiscardHandler))
	jobs, err := ps.Current.Fresh(ctx)
	if err != nil {
		return nil, err
	}
	allocs, err := ps.jobs.Allocs.Fresh(ctx)
	counts := map[string]int{}
	for _, alloc := range allocs {
		if jobs.Slots[cluster.JobID{Tenant: alloc.Namespace, Name: alloc.JobID}] != nil {
			counts[alloc.NodeID]++
		}
	}
	return counts, err
}

// A job's id says who made it: the leader's slots are POOL/dispatch-..., a create's are
// POOL/dispatch-cold-..., or POOL/custom-... in another shape than the pool's. Where the job
// says which nodes it wants, the leader's are POOL/slot-... and a create's POOL/custom-....
const (
	ColdPrefix   = "cold"
	customPrefix = "custom"
	slotPrefix   = "slot"
	// PrimerPrefix marks a slot that is made so that a new node fetches and boots its template.
	PrimerPrefix = "prepare"
)

// ReservedPrefix begins the revision of a slot that is kept for one move. No other claim asks for that revision.
const ReservedPrefix = "move-"

// RoomPatience is how long a create's slot may wait for room in a full cluster.
const RoomPatience = 45 * time.Second

// MaxLeftBoots is how many of a tenant's slots go on booting their templates after their creates have left.
const MaxLeftBoots = 4

// MakeSlot submits the job of one slot, and returns it with the evaluation that will place it.
func (ps *Pools) MakeSlot(ctx context.Context, p *Pool, prefix string) (id cluster.JobID, evalID string, err error) {
	// A call that is cut short may still have made a job, whose name nobody would know.
	ctx, cancel := nomadcall.Detach(ctx)
	defer cancel()
	meta := map[string]string{PoolMeta: p.PoolName, RevisionMeta: p.Revision}
	if p.Build != "" {
		meta[BuildMeta] = p.Build
	}
	if !p.Custom && !p.steered {
		reply, _, err := ps.nomad.Jobs().DispatchOpts(&nomad.DispatchOptions{JobID: p.PoolName, Meta: meta, IdPrefixTemplate: prefix}, nomadcall.Write(ctx, p.Tenant))
		if err != nil {
			return cluster.JobID{}, "", nomadcall.Failure(err, "dispatch "+p.PoolName)
		}
		return cluster.JobID{Tenant: p.Tenant, Name: reply.DispatchedJobID}, reply.EvalID, nil
	}
	if prefix == ColdPrefix {
		prefix = customPrefix
	}
	job, name := *p.Job, fmt.Sprintf("%s/%s-%s", p.PoolName, cmp.Or(prefix, slotPrefix), hexid.Random(8))
	job.ID, job.Name, job.Meta, job.ParameterizedJob = &name, &name, maps.Clone(job.Meta), nil
	maps.Copy(job.Meta, meta)
	reply, _, err := ps.nomad.Jobs().Register(&job, nomadcall.Write(ctx, p.Tenant))
	if err != nil {
		return cluster.JobID{}, "", nomadcall.Failure(err, "register "+name)
	}
	return cluster.JobID{Tenant: p.Tenant, Name: name}, reply.EvalID, nil
}

// Withdraw ends a slot that nobody has claimed. Once a slot is placed only its node can tell, so
// the error is then the node's: fault.Conflict if it was claimed, another if the node does not
// know it yet. The job of a slot that its node retired completes.
func (ps *Pools) Withdraw(ctx context.Context, id cluster.JobID) error {
	alloc, err := ps.jobs.AllocOf(ctx, id)
	if err != nil {
		return err
	}
	// A job that completes between an overview's two lists looks unplaced in it. It is left to Nomad like any other.
	if alloc != nil && alloc.ClientStatus == nomad.AllocClientStatusComplete && alloc.DesiredStatus == nomad.AllocDesiredStatusRun {
		return nil
	}
	if alloc == nil || cluster.AllocEnded(alloc) {
		// Nomad may place the job between that read and this write, and a create may
		// then wait for the slot. That create checks the job afterwards: see search.confirm in package claim.
		return ps.Purge(ctx, id)
	}
	return ps.nodes.Call(ctx, alloc.NodeID, func(n nodeapi.Node) error { return n.Retire(ctx, alloc.ID) })
}

// Purge cleans up a slot's job, but leaves it while a record says that a sandbox runs there:
// cluster.Jobs.WhyStopped may yet need the job, to learn whether its owner stopped it.
func (ps *Pools) Purge(ctx context.Context, id cluster.JobID) error {
	if slices.ContainsFunc(ps.records.Awake(id.Tenant), func(r records.Row) bool {
		return r.Value.State() == lifecycle.Running && r.Value.JobID == id.Name
	}) {
		return nil
	}
	return ps.jobs.CleanUp(ctx, id)
}

// StartFailed returns the error for a slot whose task failed. It keeps the fault code that the node tagged reason with.
func StartFailed(p *Pool, reason string) error {
	// Had the claim reached the slot before it failed, the node would have given the same code.
	code, reason := fault.Untag(reason)
	return fault.New(cmp.Or(code, fault.StartFailed), "a sandbox of pool %q failed to start: %s", p.PoolName, reason)
}
