package catalog

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/fault"
)

// A job's id says who made it: the keeper's slots are POOL/dispatch-..., a create's are
// POOL/dispatch-cold-..., or POOL/custom-... in another shape than the pool's. Where the job
// says which nodes it wants, the keeper's are POOL/slot-... and a create's POOL/custom-....
const (
	coldPrefix   = "cold"
	customPrefix = "custom"
	slotPrefix   = "slot"
)

// makeSlot submits the job of one slot, and returns it with the evaluation that will place it.
func (c *Catalog) makeSlot(ctx context.Context, p *pool, prefix string) (id jobID, evalID string, err error) {
	// A call that is cut short may still have made a job, whose name nobody would know.
	ctx, cancel := detach(ctx)
	defer cancel()
	meta := map[string]string{poolMeta: p.pool, revisionMeta: p.revision}
	if p.build != "" {
		meta[buildMeta] = p.build
	}
	if !p.custom && !p.steered {
		reply, _, err := c.nomad.Jobs().DispatchOpts(&nomad.DispatchOptions{JobID: p.pool, Meta: meta, IdPrefixTemplate: prefix}, write(ctx, p.tenant))
		if err != nil {
			return jobID{}, "", nomadFailure(err, "dispatch "+p.pool)
		}
		return jobID{p.tenant, reply.DispatchedJobID}, reply.EvalID, nil
	}
	if prefix == coldPrefix {
		prefix = customPrefix
	}
	job, name := *p.job, fmt.Sprintf("%s/%s-%s", p.pool, cmp.Or(prefix, slotPrefix), randomHex(8))
	job.ID, job.Name, job.Meta, job.ParameterizedJob = &name, &name, maps.Clone(job.Meta), nil
	maps.Copy(job.Meta, meta)
	reply, _, err := c.nomad.Jobs().Register(&job, write(ctx, p.tenant))
	if err != nil {
		return jobID{}, "", nomadFailure(err, "register "+name)
	}
	return jobID{p.tenant, name}, reply.EvalID, nil
}

// allocOf returns the newest allocation of a job, even of a purged one, or nil.
func (c *Catalog) allocOf(ctx context.Context, id jobID) (*nomad.AllocationListStub, error) {
	allocs, _, err := c.nomad.Jobs().Allocations(id.name, true, query(ctx, id.tenant))
	if err != nil || len(allocs) == 0 {
		return nil, nomadFailure(err, "list the allocations of "+id.name)
	}
	return allocs[0], nil
}

func ended(alloc *nomad.AllocationListStub) bool {
	return alloc.ClientStatus != nomad.AllocClientStatusPending && alloc.ClientStatus != nomad.AllocClientStatusRunning &&
		alloc.ClientStatus != nomad.AllocClientStatusUnknown
}

// withdraw ends a slot that nobody has claimed. Once a slot is placed only its node can tell, so
// the error is then the node's: fault.Conflict if it was claimed, another if the node does not
// know it yet. The keeper purges the job of a slot that its node retired.
func (c *Catalog) withdraw(ctx context.Context, id jobID) error {
	alloc, err := c.allocOf(ctx, id)
	if err != nil {
		return err
	}
	if alloc == nil || ended(alloc) {
		// Nomad may place the job between that read and this write, and a create may
		// then wait for the slot. That create checks the job afterwards: see confirm.
		return c.purge(ctx, id)
	}
	n, err := c.Node(ctx, alloc.NodeID)
	if err != nil {
		return err
	}
	return n.Retire(ctx, alloc.ID)
}

// purge leaves a job for as long as a record says that its sandbox runs there. Otherwise
// jobStopped would take yurt's own tidying for the word of the sandbox's owner.
func (c *Catalog) purge(ctx context.Context, id jobID) error {
	if slices.ContainsFunc(c.records.awake(id.tenant), func(r row[Record]) bool { return r.value.State == Running && r.value.JobID == id.name }) {
		return nil
	}
	return c.deregister(ctx, id)
}

func (c *Catalog) deregister(ctx context.Context, id jobID) error {
	_, _, err := c.nomad.Jobs().Deregister(id.name, true, write(ctx, id.tenant))
	return nomadFailure(err, "purge "+id.name)
}

// failureOf returns, in the task's own words, why an allocation failed.
func failureOf(alloc *nomad.AllocationListStub) string {
	for _, name := range slices.Sorted(maps.Keys(alloc.TaskStates)) {
		if state := alloc.TaskStates[name]; state.Failed {
			for _, event := range state.Events {
				if message := complaint(event); message != "" {
					return tidy(message)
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

// tidy takes off the wrapping that an error gets on its way from the plugin to Nomad.
func tidy(message string) string {
	if _, after, wrapped := strings.Cut(message, " desc = "); wrapped {
		message = after
	}
	return strings.Join(strings.Fields(message), " ")
}

func startFailed(p *pool, reason string) error {
	// Had the claim reached the slot before it failed, the node would have given the same code.
	code, reason := fault.Untag(reason)
	return fault.New(cmp.Or(code, fault.StartFailed), "a sandbox of pool %q failed to start: %s", p.pool, reason)
}
