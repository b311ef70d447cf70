package sandboxes

import (
	"context"
	"slices"
	"time"

	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/control/snapshots"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
)

// RewindRequest names where to go back to, by exactly one of its fields.
type RewindRequest struct {
	// Snapshot is the id or name of one of the sandbox's snapshots.
	Snapshot string
	// Time stands for the sandbox's newest snapshot at or before it.
	Time time.Time
}

type Rewound struct {
	Sandbox
	// To is the snapshot that it went back to.
	To snapshots.Snapshot
	// Undo is the id of the snapshot of the state that it left. A rewind to that undoes this one.
	Undo string
	// Outbound is what it sent out between the two, which no rewind takes back.
	Outbound nodeapi.Outbound
}

// Rewind takes a sandbox back in place. It keeps its id, tokens, policy and deadline; a paused one
// is resumed. If it fails, the sandbox is where it was.
func (s *Service) Rewind(ctx context.Context, c auth.Caller, id string, request RewindRequest) (Rewound, error) {
	if (request.Snapshot == "") == request.Time.IsZero() {
		return Rewound{}, fault.Invalidf("a rewind needs a snapshot or a time, and not both")
	}
	r, err := s.Tracker.Lookup(ctx, c, id)
	if err != nil {
		return Rewound{}, err
	}
	target, err := s.rewindTarget(ctx, c, r, request)
	if err != nil {
		return Rewound{}, err
	}
	grant := s.Quotas.NewGrant(c)
	defer grant.Release()
	if r.State() == lifecycle.Running {
		if err := s.Quotas.CheckStoreRoom(ctx, c); err != nil { // for the snapshot that undoes it
			return Rewound{}, err
		}
		grant.Keep(r)
	}
	rewound, err := s.Pauser.Rewind(ctx, grant, r, target.Info)
	if err != nil {
		return Rewound{}, err
	}
	s.noteResumer(ctx, c, rewound.Record)
	s.Log.Info("rewound a sandbox", "sandbox", id, "tenant", c.Tenant, "key", c.KeyID, "to", target.ID, "undo", rewound.Undo)
	return Rewound{Sandbox: describe(rewound.Record, &rewound.Sandbox), To: target, Undo: rewound.Undo, Outbound: rewound.Outbound}, nil
}

func (s *Service) rewindTarget(ctx context.Context, c auth.Caller, r lifecycle.Record, request RewindRequest) (snapshots.Snapshot, error) {
	if request.Snapshot != "" {
		target, err := s.Snapshots.Get(ctx, c, request.Snapshot)
		if err == nil && target.Sandbox != r.ID {
			err = fault.Invalidf("snapshot %s is not from the history of sandbox %s; `yurt fork %s` starts a new sandbox from it", target.ID, r.ID, target.ID)
		}
		return target, err
	}
	history, err := s.Snapshots.OfSandbox(ctx, c, r.ID)
	if err != nil {
		return snapshots.Snapshot{}, err
	}
	for _, candidate := range slices.Backward(history) {
		if !candidate.Time.After(request.Time) {
			return candidate, nil
		}
	}
	if len(history) == 0 {
		return snapshots.Snapshot{}, fault.New(fault.SnapshotNotFound, "sandbox %s has no snapshot; take one with `yurt snapshot`, or create sandboxes with --snapshot-every", r.ID)
	}
	return snapshots.Snapshot{}, fault.New(fault.SnapshotNotFound, "sandbox %s has no snapshot from %s or before; its oldest is %s, from %s",
		r.ID, request.Time.UTC().Format(time.RFC3339), history[0].ID, history[0].Time.Format(time.RFC3339))
}
