package service

import (
	"context"
	"time"

	"github.com/yurt-sandbox/yurt/internal/catalog"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/node"
)

// Get describes a sandbox as its node sees it now.
func (s *Service) Get(ctx context.Context, c Caller, id string) (Sandbox, error) {
	return s.describeAfter(ctx, c, id, func(n node.Node) (node.Sandbox, error) { return n.Get(ctx, id) })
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
	return s.describeAfter(ctx, c, t.ID, func(n node.Node) (node.Sandbox, error) { return n.SetTimeout(ctx, t) })
}

// Destroy ends a sandbox, and returns once its VM is gone. The keeper then removes its record and job.
func (s *Service) Destroy(ctx context.Context, c Caller, id string) error {
	r, _, err := ask(ctx, s, c, id, func(n node.Node) (struct{}, error) { return struct{}{}, n.Destroy(ctx, id) })
	if fault.CodeOf(err) == fault.Unavailable {
		if lost, abandonErr := s.catalog.Abandon(ctx, c.Tenant, id); lost {
			err = abandonErr
		}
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

// Logs returns what has lately happened to a sandbox, oldest first.
func (s *Service) Logs(ctx context.Context, c Caller, id string) ([]node.Event, error) {
	_, events, err := ask(ctx, s, c, id, func(n node.Node) ([]node.Event, error) { return n.Events(ctx, id) })
	return events, err
}

// describeAfter makes a call to the sandbox's node, and describes the sandbox by its answer.
func (s *Service) describeAfter(ctx context.Context, c Caller, id string, call func(node.Node) (node.Sandbox, error)) (Sandbox, error) {
	r, live, err := ask(ctx, s, c, id, call)
	if err != nil {
		return Sandbox{}, err
	}
	// Another replica may just have changed the policy, and the note with it.
	if r.Pool != "" && r.Egress.Digest != digestOf(live.Egress) {
		if r, err = s.catalog.Reload(ctx, r.Tenant, id); err != nil {
			return Sandbox{}, err
		}
	}
	return describe(r, &live), nil
}

// describe joins a record with what the node says, which is nil if it did not answer.
func describe(r catalog.Record, live *node.Sandbox) Sandbox {
	sandbox := Sandbox{
		Ref: refOf(r), Template: r.Template, Pool: r.Pool, Metadata: r.Metadata, StartedAt: r.StartedAt,
		JobID: r.JobID, AllocID: r.AllocID, Unreachable: live == nil,
	}
	if live != nil {
		sandbox.VCPUs, sandbox.MemoryMiB, sandbox.DiskMiB = live.VCPUs, live.MemoryMB, live.DiskMB
		sandbox.VMM, sandbox.Deadline, sandbox.Egress = live.VMM, live.Deadline, live.Egress
		if r.Egress.Digest == digestOf(live.Egress) {
			sandbox.EgressNote = r.Egress.Note
		}
	}
	return sandbox
}

func refOf(r catalog.Record) Ref {
	return Ref{ID: r.ID, Tenant: r.Tenant, NodeID: r.NodeID, Ingress: r.Ingress}
}
