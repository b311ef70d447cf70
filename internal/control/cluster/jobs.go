package cluster

import (
	"cmp"
	"context"
	"iter"
	"net/http"
	"slices"
	"strings"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/sorted"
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

// AllocOf returns the newest allocation of a job, or nil.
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

// Completed reports whether a job has run to its end by itself, and none of its allocations failed or was lost.
func Completed(job *nomad.JobListStub) bool {
	if job.Status != "dead" || job.Stop || job.JobSummary == nil {
		return false
	}
	complete, other := 0, 0
	for _, group := range job.JobSummary.Summary {
		complete, other = complete+group.Complete, other+group.Failed+group.Lost
	}
	return complete > 0 && other == 0
}

// Deregister stops and purges a job as its owner would, which ends the sandbox in it.
func (js *Jobs) Deregister(ctx context.Context, id JobID) error { return js.purge(ctx, id, 0) }

// cleanUpPriority marks the evaluation of a CleanUp. Nomad has no other field for who purged a job.
const cleanUpPriority = 49

// CleanUp purges a job that yurt has no more use for. If a slow create or resume has just put a sandbox there, that one moves.
func (js *Jobs) CleanUp(ctx context.Context, id JobID) error {
	return js.purge(ctx, id, cleanUpPriority)
}

// purge gives its evaluation the job's own priority if priority is 0.
func (js *Jobs) purge(ctx context.Context, id JobID, priority int) error {
	opts := &nomad.DeregisterOptions{Purge: true, EvalPriority: priority}
	_, _, err := js.nomad.Jobs().DeregisterOpts(id.Name, opts, nomadcall.Write(ctx, id.Tenant))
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

// FailureOf returns, in the task's own words, why an allocation failed.
func FailureOf(alloc *nomad.AllocationListStub) string {
	for _, state := range sorted.Map(alloc.TaskStates) {
		if state.Failed {
			for _, event := range state.Events {
				if message := complaint(event); message != "" {
					return Tidy(message)
				}
			}
		}
	}
	return cmp.Or(alloc.ClientDescription, "the task failed")
}

func complaint(event *nomad.TaskEvent) string {
	switch event.Type {
	case nomad.TaskTerminated:
		return cmp.Or(event.Message, event.DisplayMessage)
	case nomad.TaskDriverFailure, nomad.TaskFailedValidation, nomad.TaskSetupFailure, nomad.TaskArtifactDownloadFailed:
		return event.DisplayMessage
	case nomad.TaskNotRestarting:
		return ""
	}
	if event.FailsTask {
		return event.DisplayMessage
	}
	return ""
}

// Tidy takes off the wrapping that an error gets on its way from the plugin to Nomad.
func Tidy(message string) string {
	if _, after, wrapped := strings.Cut(message, " desc = "); wrapped {
		message = after
	}
	return strings.Join(strings.Fields(message), " ")
}

// stopLag is how long after a drain's end a task's stop may still be that drain's work.
const stopLag = 10 * time.Minute

// WhyStopped asks Nomad why it stopped a sandbox's task, which the driver is not told. With an error it gives Stopped.
func (js *Jobs) WhyStopped(ctx context.Context, job JobID, allocID, nodeID string, at time.Time) (lifecycle.Reason, error) {
	if stopped, err := js.jobStopped(ctx, job); err != nil {
		return lifecycle.Stopped, err
	} else if stopped {
		return lifecycle.JobStopped, nil
	}
	alloc, _, err := js.nomad.Allocations().Info(allocID, nomadcall.Query(ctx, job.Tenant))
	if err == nil && alloc.DesiredStatus == nomad.AllocDesiredStatusEvict {
		return lifecycle.Preempted, nil
	}
	if h := js.nodes.Hosts.Cached()[nodeID]; h.Draining || h.drainedAt.After(at.Add(-stopLag)) {
		return lifecycle.Drained, nil
	}
	return lifecycle.Stopped, nil
}

// jobStopped reports whether somebody stopped or purged the job. A yes ends the sandbox, so a missing job is not enough:
// it may have been garbage collected, or lost in a restore of Nomad. A purge leaves a job-deregister evaluation behind.
func (js *Jobs) jobStopped(ctx context.Context, id JobID) (bool, error) {
	job, _, err := js.nomad.Jobs().Info(id.Name, nomadcall.Query(ctx, id.Tenant))
	if nomadcall.Status(err) != http.StatusNotFound {
		return err == nil && *job.Stop, nomadcall.Failure(err, "read job "+id.Name)
	}
	evals, _, err := js.nomad.Jobs().Evaluations(id.Name, nomadcall.Query(ctx, id.Tenant))
	purged := slices.ContainsFunc(evals, func(e *nomad.Evaluation) bool {
		return e.TriggeredBy == "job-deregister" && e.Priority != cleanUpPriority
	})
	return purged, nomadcall.Failure(err, "list the evaluations of "+id.Name)
}
