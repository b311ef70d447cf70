package service

import (
	"context"
	"time"

	"github.com/yurt-sandbox/yurt/internal/catalog"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/node"
)

// Get describes a sandbox as its node sees it now, or a paused one as its record does.
func (s *Service) Get(ctx context.Context, c Caller, id string) (Sandbox, error) {
	r, err := s.record(ctx, c, id)
	if err != nil {
		return Sandbox{}, err
	}
	r, live, err := s.catalog.Describe(ctx, r)
	if err != nil {
		return Sandbox{}, err
	}
	return s.describeFresh(ctx, r, live)
}

// SetTimeout makes the sandbox end that long from now, sooner or later than it would have.
func (s *Service) SetTimeout(ctx context.Context, c Caller, id string, timeout time.Duration) (Sandbox, error) {
	return s.moveDeadline(ctx, c, node.Timeout{ID: id, Timeout: timeout})
}

// Extend makes the sandbox last at least that long from now. It leaves a plain job's as it is.
func (s *Service) Extend(ctx context.Context, c Caller, id string, timeout time.Duration) (Sandbox, error) {
	return s.moveDeadline(ctx, c, node.Timeout{ID: id, Timeout: timeout, OnlyLater: true})
}

func (s *Service) moveDeadline(ctx context.Context, c Caller, t node.Timeout) (Sandbox, error) {
	if err := checkTimeout(t.Timeout); err != nil {
		return Sandbox{}, err
	}
	r, live, err := ask(ctx, s, c, t.ID, func(n node.Node) (node.Sandbox, error) { return n.SetTimeout(ctx, t) })
	if err == nil {
		err = s.catalog.NoteDeadline(ctx, r, live.Deadline)
	}
	if err != nil {
		return Sandbox{}, err
	}
	return s.describeFresh(ctx, r, &live)
}

// Destroy ends a running or paused sandbox for good, and returns once its VM is gone.
// The keeper then removes its record, its job and those of its snapshots that are not kept.
// Of a sandbox that has ended, it deletes the snapshots that its end has spared.
func (s *Service) Destroy(ctx context.Context, c Caller, id string) error {
	r, err := s.record(ctx, c, id)
	if err == nil {
		err = s.catalog.Kill(ctx, r)
	}
	if doubted, found := s.catalog.Doubted(c.Tenant, id); err != nil && found && c.reaches(doubted) == nil {
		err = s.catalog.WriteOff(ctx, doubted)
	} else if fault.CodeOf(err) == fault.SandboxNotFound {
		err = s.deleteRemains(ctx, c, id, err)
	}
	if err == nil {
		s.log.Info("destroyed a sandbox", "sandbox", id, "tenant", c.Tenant, "key", c.KeyID, "job", r.JobID)
	}
	return err
}

// Metrics returns a sandbox's recent samples, oldest first.
func (s *Service) Metrics(ctx context.Context, c Caller, id string) ([]node.Sample, error) {
	_, samples, err := ask(ctx, s, c, id, func(n node.Node) ([]node.Sample, error) { return n.Metrics(ctx, id) })
	return samples, err
}

// describeFresh is describe with a record that is as new as the node's answer.
func (s *Service) describeFresh(ctx context.Context, r catalog.Record, live *node.Sandbox) (_ Sandbox, err error) {
	// Another replica may just have changed the policy, and the note with it.
	if live != nil && r.Pool != "" && r.Egress.Digest != digestOf(live.Egress) {
		if r, err = s.catalog.Reload(ctx, r.Tenant, r.ID); err != nil {
			return Sandbox{}, err
		}
	}
	return describe(r, live), nil
}

// describe joins a record with what the node says, which is nil if the sandbox is paused or the node did not answer.
func describe(r catalog.Record, live *node.Sandbox) Sandbox {
	sandbox := Sandbox{
		Ref: refOf(r), State: Running, Template: r.Template, Build: r.Build, Pool: r.Pool, Metadata: r.Metadata, StartedAt: r.StartedAt,
		VCPUs: r.VCPUs, MemoryMiB: r.MemoryMiB, DiskMiB: r.DiskMiB, VMM: r.VMM, Origin: r.Origin, Moved: r.Moved, KeyID: r.KeyID,
	}
	switch {
	case live != nil:
		sandbox.JobID, sandbox.AllocID, sandbox.Generation = live.JobID, live.AllocID, live.Generation
		sandbox.Deadline, sandbox.Head, sandbox.Egress = live.Deadline, live.Head, live.Egress
		if r.Egress.Digest == digestOf(live.Egress) {
			sandbox.EgressNote = r.Egress.Note
		}
	case r.State == catalog.Ended:
		sandbox.State, sandbox.EgressUnknown, sandbox.KeptUntil = Ended, true, r.KeptUntil()
		sandbox.EndedAt, sandbox.EndReason, sandbox.ReasonCode = r.Ending.At, r.Ending.Reason, r.Ending.Code
	case r.State == catalog.Paused:
		sandbox.ReasonCode, sandbox.KeptUntil = r.Pause.Code, r.KeptUntil()
		sandbox.State, sandbox.NodeID, sandbox.Head = Paused, "", r.Pause.Snapshot
		sandbox.PausedAt, sandbox.PauseReason = r.Pause.Time, r.Pause.Reason
		sandbox.EgressNote, sandbox.EgressUnknown = r.Egress.Note, r.Egress.Policy == nil
		if r.Egress.Policy != nil {
			sandbox.Egress = *r.Egress.Policy
		}
	default:
		sandbox.JobID, sandbox.AllocID, sandbox.Unreachable, sandbox.Lost = r.JobID, r.AllocID, true, r.Lost()
	}
	return sandbox
}

func refOf(r catalog.Record) Ref {
	return Ref{ID: r.ID, Tenant: r.Tenant, NodeID: r.NodeID, Ingress: r.Ingress, Generation: r.Generation, Lifecycle: r.Lifecycle, creator: r.KeyID}
}
