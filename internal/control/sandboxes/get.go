package sandboxes

import (
	"context"

	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/control/tracker"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
)

// Get describes a sandbox as its node sees it now, or a paused one as its record does.
func (s *Service) Get(ctx context.Context, c auth.Caller, id string) (Sandbox, error) {
	r, err := s.Tracker.Lookup(ctx, c, id)
	if err != nil {
		return Sandbox{}, err
	}
	r, live, err := s.Tracker.Describe(ctx, r)
	if err != nil {
		return Sandbox{}, err
	}
	return s.describeFresh(ctx, r, live)
}

// Metrics returns a sandbox's recent samples, oldest first.
func (s *Service) Metrics(ctx context.Context, c auth.Caller, id string) ([]nodeapi.Sample, error) {
	_, samples, err := tracker.CallAs(ctx, s.Tracker, c, id, func(n nodeapi.Node) ([]nodeapi.Sample, error) { return n.Metrics(ctx, id) })
	return samples, err
}

// describeFresh is describe with a record that is as new as the node's answer.
func (s *Service) describeFresh(ctx context.Context, r lifecycle.Record, live *nodeapi.Sandbox) (_ Sandbox, err error) {
	// Another replica may just have changed the policy, and the note with it.
	if live != nil && r.Pool != "" && r.Egress.Digest != digestOf(live.Egress) {
		if r, err = s.Records.Reload(ctx, r.Tenant, r.ID); err != nil {
			return Sandbox{}, err
		}
	}
	return describe(r, live), nil
}

// describe joins a record with what the node says, which is nil if the sandbox is paused or the node did not answer.
func describe(r lifecycle.Record, live *nodeapi.Sandbox) Sandbox {
	sandbox := Sandbox{
		Ref: tracker.RefOf(r), State: Running, Template: r.Template, Build: r.Build, Pool: r.Pool, Metadata: r.Metadata, StartedAt: r.StartedAt,
		VCPUs: r.VCPUs, MemoryMiB: r.MemoryMiB, DiskMiB: r.DiskMiB, VMM: r.VMM, Origin: r.Origin, Moved: r.Moved, KeyID: r.KeyID,
	}
	switch {
	case live != nil:
		sandbox.JobID, sandbox.AllocID, sandbox.Generation = live.JobID, live.AllocID, live.Generation
		sandbox.Deadline, sandbox.Head, sandbox.Egress = live.Deadline, live.Head, live.Egress
		if r.Egress.Digest == digestOf(live.Egress) {
			sandbox.EgressNote = r.Egress.Note
		}
	case r.State() == lifecycle.Ended:
		sandbox.State, sandbox.EgressUnknown, sandbox.KeptUntil = Ended, true, r.KeptUntil()
		sandbox.EndedAt, sandbox.EndReason, sandbox.ReasonCode = r.Ending.At, r.Ending.Reason, r.Ending.Code
	case r.State() == lifecycle.Paused:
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
