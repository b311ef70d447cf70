package cluster

import (
	"context"
	"net/http"
	"slices"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
)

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
	purged := slices.ContainsFunc(evals, func(e *nomad.Evaluation) bool { return e.TriggeredBy == "job-deregister" })
	return purged, nomadcall.Failure(err, "list the evaluations of "+id.Name)
}
