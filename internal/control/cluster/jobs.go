package cluster

import (
	"cmp"
	"context"
	"iter"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/control/sorted"
	"github.com/yurt-sandbox/yurt/internal/fault"
)

// StartTimeout is how long Nomad may take to place a slot, and a node to hear of it.
// Building and restoring its VM comes after that, and takes as long as it takes.
const StartTimeout = 2 * time.Minute

// Jobs follows Nomad's jobs to their allocations. It is safe for concurrent use.
type Jobs struct {
	// Allocs are those of all tenants.
	Allocs *nomadcall.Feed[Allocs]

	nomad *nomad.Client
	nodes *Nodes
}

// NewJobs reaches Nomad through client.
func NewJobs(client *nomad.Client, nodes *Nodes) *Jobs {
	js := &Jobs{nomad: client, nodes: nodes}
	js.Allocs = &nomadcall.Feed[Allocs]{Fetch: js.fetchAllocs}
	return js
}

// JobID names a job in the whole cluster.
type JobID struct{ Tenant, Name string }

// ByJob yields the entries of m in the order of their tenants and names.
func ByJob[V any](m map[JobID]V) iter.Seq2[JobID, V] {
	return sorted.MapFunc(m, func(a, b JobID) int { return cmp.Or(cmp.Compare(a.Tenant, b.Tenant), cmp.Compare(a.Name, b.Name)) })
}

// AllocOf returns the newest allocation of a job, even of a purged one, or nil.
func (js *Jobs) AllocOf(ctx context.Context, id JobID) (*nomad.AllocationListStub, error) {
	allocs, _, err := js.nomad.Jobs().Allocations(id.Name, true, nomadcall.Query(ctx, id.Tenant))
	if err != nil || len(allocs) == 0 {
		return nil, nomadcall.Failure(err, "list the allocations of "+id.Name)
	}
	return allocs[0], nil
}

// AllocEnded reports whether an allocation is over. One on a disconnected node is not, since its VM may still run.
func AllocEnded(alloc *nomad.AllocationListStub) bool {
	return alloc.ClientStatus != nomad.AllocClientStatusPending && alloc.ClientStatus != nomad.AllocClientStatusRunning &&
		alloc.ClientStatus != nomad.AllocClientStatusUnknown
}

// Deregister stops a job and purges it from Nomad, whatever runs in it.
func (js *Jobs) Deregister(ctx context.Context, id JobID) error {
	_, _, err := js.nomad.Jobs().Deregister(id.Name, true, nomadcall.Write(ctx, id.Tenant))
	return nomadcall.Failure(err, "purge "+id.Name)
}

// Allocs is the allocations that hold room on a node, by their id.
type Allocs map[string]*nomad.AllocationListStub

func (js *Jobs) fetchAllocs(q *nomad.QueryOptions, _ Allocs) (Allocs, uint64, error) {
	q.Filter = `ClientStatus == "pending" or ClientStatus == "running" or ClientStatus == "unknown"`
	q.Params = map[string]string{"task_states": "false"}
	stubs, meta, err := js.nomad.Allocations().List(q)
	if err != nil {
		return nil, 0, nomadcall.Failure(err, "list allocations")
	}
	set := make(Allocs, len(stubs))
	for _, stub := range stubs {
		set[stub.ID] = stub
	}
	return set, meta.LastIndex, nil
}

// AwaitEvaluation waits until the scheduler has had its say on a job that was submitted at since.
func (js *Jobs) AwaitEvaluation(ctx context.Context, tenant, evalID string, since time.Time) (*nomad.Evaluation, error) {
	q := nomadcall.Query(ctx, tenant)
	q.WaitTime = 5 * time.Second
	for {
		eval, meta, err := js.nomad.Evaluations().Info(evalID, q)
		switch {
		case err != nil:
			return nil, nomadcall.Failure(err, "read evaluation "+evalID)
		case eval.Status != nomad.EvalStatusPending:
			return eval, nil
		case time.Since(since) > StartTimeout:
			return nil, fault.New(fault.Unavailable, "Nomad's scheduler did not get to the sandbox within %s", StartTimeout)
		}
		q.WaitIndex = meta.LastIndex
	}
}

// WhereIs waits for the scheduler's word on a new job. The node is empty if it was not placed.
func (js *Jobs) WhereIs(ctx context.Context, id JobID, evalID string) (nodeID string, _ error) {
	if _, err := js.AwaitEvaluation(ctx, id.Tenant, evalID, time.Now()); err != nil {
		return "", err
	}
	alloc, err := js.AllocOf(ctx, id)
	if alloc == nil {
		return "", err
	}
	return alloc.NodeID, nil
}
