package catalog

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/lifecycle"
)

// stopLag is how long after a drain's end a task's stop may still be that drain's work.
const stopLag = 10 * time.Minute

var stopReasons = map[lifecycle.Reason]string{
	lifecycle.JobStopped: "its Nomad job was stopped",
	lifecycle.Preempted:  "a job of higher priority took its room",
	lifecycle.Drained:    "its node is being drained",
	lifecycle.Stopped:    "Nomad stopped its task",
}

// whyStopped asks Nomad why it stopped a sandbox's task, since it does not tell the driver. After an error the answer is Stopped.
func (c *Catalog) whyStopped(ctx context.Context, job jobID, allocID, nodeID string, at time.Time) (lifecycle.Reason, error) {
	if stopped, err := c.jobStopped(ctx, job); err != nil {
		return lifecycle.Stopped, err
	} else if stopped {
		return lifecycle.JobStopped, nil
	}
	alloc, _, err := c.nomad.Allocations().Info(allocID, query(ctx, job.tenant))
	if err == nil && alloc.DesiredStatus == nomad.AllocDesiredStatusEvict {
		return lifecycle.Preempted, nil
	}
	if h := c.hosts.cached()[nodeID]; h.draining || h.drainedAt.After(at.Add(-stopLag)) {
		return lifecycle.Drained, nil
	}
	return lifecycle.Stopped, nil
}

// jobStopped ends a sandbox, so it takes evidence. A job that is merely missing may have been garbage collected,
// or lost in a restore of Nomad. One that somebody purged has left the evaluation of that.
func (c *Catalog) jobStopped(ctx context.Context, id jobID) (bool, error) {
	job, _, err := c.nomad.Jobs().Info(id.name, query(ctx, id.tenant))
	if statusOf(err) != http.StatusNotFound {
		return err == nil && *job.Stop, nomadFailure(err, "read job "+id.name)
	}
	evals, _, err := c.nomad.Jobs().Evaluations(id.name, query(ctx, id.tenant))
	purged := slices.ContainsFunc(evals, func(e *nomad.Evaluation) bool { return e.TriggeredBy == "job-deregister" })
	return purged, nomadFailure(err, "list the evaluations of "+id.name)
}

// abandonStopped spares a node the saving of sandboxes whose jobs were stopped.
func (k *keeper) abandonStopped(ctx context.Context, s *survey) error {
	var errs []error
	for _, h := range s.roster.allocs {
		alloc := s.allocs[h.AllocID]
		stopping := !h.Stopped.IsZero() || (alloc != nil && alloc.DesiredStatus != nomad.AllocDesiredStatusRun)
		// The job of a VM that no record names may have been purged by the keeper itself.
		if !stopping || stageOf(h.State) != stageClaimed || !k.records.tagged(h.AllocID) {
			continue
		}
		why, err := k.whyStopped(ctx, jobID{h.Tenant, h.JobID}, h.AllocID, h.nodeID, time.Now())
		if errs = append(errs, err); why == lifecycle.JobStopped {
			k.abandon(ctx, h.nodeID, h.AllocID)
		}
	}
	return errors.Join(errs...)
}

// abandon ends the sandbox in an allocation unsaved, if its node is in reach.
func (c *Catalog) abandon(ctx context.Context, nodeID, allocID string) {
	ctx, cancel := context.WithTimeout(ctx, answerWithin)
	defer cancel()
	n, err := c.Node(ctx, nodeID)
	if err == nil {
		err = n.Abandon(ctx, allocID)
	}
	if err != nil {
		c.log.Debug("a node was not told to abandon a sandbox", "node", nodeID, "alloc", allocID, "error", err)
	}
}
