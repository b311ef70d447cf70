package service

import (
	"context"
	"slices"
	"time"

	"github.com/yurt-sandbox/yurt/internal/catalog"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/node"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

// Pause saves a sandbox and frees its resources. It reports false if the sandbox was paused already.
// If it fails, the sandbox runs on.
func (s *Service) Pause(ctx context.Context, c Caller, id string) (_ Sandbox, changed bool, err error) {
	r, err := s.record(ctx, c, id)
	if err == nil && r.State != catalog.Paused {
		err = s.checkStoreRoom(ctx, c)
	}
	if err == nil {
		r, changed, err = s.catalog.Pause(ctx, r)
	}
	if err != nil {
		return Sandbox{}, false, err
	}
	if changed {
		s.log.Info("paused a sandbox", "sandbox", id, "tenant", c.Tenant, "key", c.KeyID, "snapshot", r.Pause.Snapshot)
	}
	return describe(r, nil), changed, nil
}

// Resumed is a sandbox that runs after a call to Resume.
type Resumed struct {
	Sandbox
	// Started is false if it ran already, or another request resumed it.
	Started bool
	// ColdReason says why the resume had to wait for a slot.
	ColdReason string
}

// Resume makes a sandbox run for at least timeout. With 0, a paused one gets the timeout of its create,
// and a running one stays as it is. If it fails, the sandbox stays paused.
func (s *Service) Resume(ctx context.Context, c Caller, id string, timeout time.Duration) (Resumed, error) {
	return s.resume(ctx, c, id, timeout, s.catalog.Resume)
}

// ResumeFromDisk is Resume, but a paused sandbox boots afresh from its files, and has none of its processes.
func (s *Service) ResumeFromDisk(ctx context.Context, c Caller, id string, timeout time.Duration) (Resumed, error) {
	return s.resume(ctx, c, id, timeout, s.catalog.ResumeFromDisk)
}

type resumer func(context.Context, catalog.Record, time.Duration) (catalog.Resumed, error)

func (s *Service) resume(ctx context.Context, c Caller, id string, timeout time.Duration, start resumer) (Resumed, error) {
	r, err := s.record(ctx, c, id)
	if err != nil {
		return Resumed{}, err
	}
	if timeout != 0 { // The node lets this wait for a pause that is under way.
		if sandbox, err := s.Extend(ctx, c, id, timeout); fault.CodeOf(err) != fault.SandboxPaused {
			return Resumed{Sandbox: sandbox}, err
		}
	}
	ctx, release := s.permit(ctx, c)
	defer release()
	resumed, err := start(ctx, r, timeout)
	switch {
	case err != nil:
		return Resumed{}, err
	case resumed.Started:
		s.noteResumer(ctx, c, resumed.Record)
		s.log.Info("resumed a sandbox", "sandbox", id, "tenant", c.Tenant, "key", c.KeyID, "job", resumed.JobID, "cold", resumed.ColdReason)
	case timeout != 0: // Whoever started it may have asked for less.
		sandbox, err := s.Extend(ctx, c, id, timeout)
		return Resumed{Sandbox: sandbox}, err
	}
	return Resumed{Sandbox: describe(resumed.Record, &resumed.Sandbox), Started: resumed.Started, ColdReason: resumed.ColdReason}, nil
}

// RewindRequest names where to go back to, by exactly one of its fields.
type RewindRequest struct {
	// Snapshot is the id or name of one of the sandbox's snapshots.
	Snapshot string
	// Time stands for the sandbox's newest snapshot at or before it.
	Time time.Time
}

// Rewound is a sandbox that has gone back, and runs.
type Rewound struct {
	Sandbox
	// To is the snapshot that it went back to.
	To Snapshot
	// Undo is the id of the snapshot of the state that it left. A rewind to that undoes this one.
	Undo string
	// Outbound is what it sent out between the two, which no rewind takes back.
	Outbound node.Outbound
}

// Rewind takes a sandbox back in place. It keeps its id, tokens, policy and deadline; a paused one
// is resumed. If it fails, the sandbox is where it was.
func (s *Service) Rewind(ctx context.Context, c Caller, id string, request RewindRequest) (Rewound, error) {
	if (request.Snapshot == "") == request.Time.IsZero() {
		return Rewound{}, invalid("a rewind needs a snapshot or a time, and not both")
	}
	r, err := s.record(ctx, c, id)
	if err != nil {
		return Rewound{}, err
	}
	target, err := s.rewindTarget(ctx, c, r, request)
	if err != nil {
		return Rewound{}, err
	}
	permit := s.catalog.NewPermit(c.Tenant, c.Rights)
	defer permit.Release()
	if r.State == catalog.Running {
		if err := s.checkStoreRoom(ctx, c); err != nil { // for the snapshot that undoes it
			return Rewound{}, err
		}
		permit.Keep(r)
	}
	rewound, err := s.catalog.Rewind(permit.Attach(ctx), r, target.Info)
	if err != nil {
		return Rewound{}, err
	}
	s.noteResumer(ctx, c, rewound.Record)
	s.log.Info("rewound a sandbox", "sandbox", id, "tenant", c.Tenant, "key", c.KeyID, "to", target.ID, "undo", rewound.Undo)
	return Rewound{Sandbox: describe(rewound.Record, &rewound.Sandbox), To: target, Undo: rewound.Undo, Outbound: rewound.Outbound}, nil
}

func (s *Service) rewindTarget(ctx context.Context, c Caller, r catalog.Record, request RewindRequest) (Snapshot, error) {
	if request.Snapshot != "" {
		target, err := s.GetSnapshot(ctx, c, request.Snapshot)
		if err == nil && target.Sandbox != r.ID {
			err = invalid("snapshot %s is not from the history of sandbox %s; `yurt fork %s` starts a new sandbox from it", target.ID, r.ID, target.ID)
		}
		return target, err
	}
	history, err := s.snapshots(ctx, c, r.ID)
	if err != nil {
		return Snapshot{}, err
	}
	for _, candidate := range slices.Backward(history) {
		if !candidate.Time.After(request.Time) {
			return candidate, nil
		}
	}
	if len(history) == 0 {
		return Snapshot{}, fault.New(fault.SnapshotNotFound, "sandbox %s has no snapshot; take one with `yurt snapshot`, or create sandboxes with --snapshot-every", r.ID)
	}
	return Snapshot{}, fault.New(fault.SnapshotNotFound, "sandbox %s has no snapshot from %s or before; its oldest is %s, from %s",
		r.ID, request.Time.UTC().Format(time.RFC3339), history[0].ID, history[0].Time.Format(time.RFC3339))
}

// present returns a snapshot of a sandbox as it is now. For a paused one that is the snapshot of its pause.
func (s *Service) present(ctx context.Context, c Caller, request node.SnapshotRequest) (snapshot.Info, error) {
	shelf, err := s.catalog.Shelf(c.Tenant)
	if err != nil {
		return snapshot.Info{}, err
	}
	r, info, err := ask(ctx, s, c, request.ID, func(n node.Node) (snapshot.Info, error) {
		if err := s.checkStoreRoom(ctx, c); err != nil {
			return snapshot.Info{}, err
		}
		return n.Snapshot(ctx, request)
	})
	if err == nil {
		noteCreated(ctx, info.ID)
	}
	switch {
	case fault.CodeOf(err) != fault.SandboxPaused || r.State != catalog.Paused:
		return info, err
	case request.Kept:
		return info, fault.New(fault.SandboxPaused, "sandbox %s is paused, and only a running one can take a snapshot that outlives it; resume it first", r.ID)
	}
	if outdated, err := s.catalog.Outdated(ctx, r); err != nil {
		return info, err
	} else if outdated {
		return s.present(ctx, c, request)
	}
	if request.Kind == snapshot.Manual || request.Kind == snapshot.Checkpoint {
		if err := shelf.MarkAskedFor(ctx, r.Pause.Snapshot); err != nil {
			return info, err
		}
	}
	return shelf.Get(ctx, r.Pause.Snapshot)
}
