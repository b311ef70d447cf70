// Package pool is the pools and their slots, as Nomad has them.
//
// A pool is a parameterized Nomad job. A slot is one job made from it, whose VM waits to be claimed. Package claim turns a
// slot into a sandbox, and package refill keeps each pool at its size. What is in memory here is only a guess at where a
// slot is: the slot's node has the last word.
package pool

import (
	"context"
	"log/slog"
	"net/http"
	"strconv"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/coalesce"
	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/control/records"
)

// Pools is the pools' jobs and their slots. It is safe for concurrent use.
type Pools struct {
	Current *nomadcall.Feed[Set]
	// Overview joins Current with the allocations and the nodes' inventory.
	Overview *coalesce.Latest[*Overview]

	nomad   *nomad.Client
	nodes   *cluster.Nodes
	jobs    *cluster.Jobs
	records *records.Mirror
	log     *slog.Logger
}

// New returns Pools with empty caches. Polling Current keeps them up to date.
func New(client *nomad.Client, nodes *cluster.Nodes, jobs *cluster.Jobs, mirror *records.Mirror, log *slog.Logger) *Pools {
	ps := &Pools{nomad: client, nodes: nodes, jobs: jobs, records: mirror, log: log}
	ps.Current = &nomadcall.Feed[Set]{Fetch: ps.fetchJobs}
	ps.Overview = &coalesce.Latest[*Overview]{Compute: ps.takeOverview}
	return ps
}

// Set is the jobs of pools and of their slots.
type Set struct {
	Pools map[cluster.JobID]*Pool
	Slots map[cluster.JobID]*nomad.JobListStub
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
		case !stub.ParameterizedJob:
			if stub.Meta[PoolMeta] != "" {
				set.Slots[id] = stub
			}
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
