package snapshots

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/yurt-sandbox/yurt/internal/auditlog"
	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/control/nomadvar"
	"github.com/yurt-sandbox/yurt/internal/control/tracker"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/spec"
)

// Point returns the snapshot that ref names, or takes one if it names a sandbox.
func (s *Service) Point(ctx context.Context, c auth.Caller, ref string, kind snapshot.Kind) (Snapshot, error) {
	if !snapshot.ValidSandbox(ref) {
		return s.Get(ctx, c, ref)
	}
	info, err := s.present(ctx, c, nodeapi.SnapshotRequest{ID: ref, Kind: kind})
	return Snapshot{Info: info}, err
}

// present returns a snapshot of a sandbox as it is now. For a paused one that is the snapshot of its pause.
func (s *Service) present(ctx context.Context, c auth.Caller, request nodeapi.SnapshotRequest) (snapshot.Info, error) {
	repo, err := s.Store.TenantRepository(c.Tenant)
	if err != nil {
		return snapshot.Info{}, err
	}
	r, info, err := tracker.CallAs(ctx, s.Tracker, c, request.ID, func(n nodeapi.Node) (snapshot.Info, error) {
		if err := s.Quotas.CheckStoreRoom(ctx, c); err != nil {
			return snapshot.Info{}, err
		}
		return n.Snapshot(ctx, request)
	})
	if err == nil {
		auditlog.NoteCreated(ctx, info.ID)
	}
	switch {
	case fault.CodeOf(err) != fault.SandboxPaused || r.State() != lifecycle.Paused:
		return info, err
	case request.Kept:
		return info, fault.New(fault.SandboxPaused, "sandbox %s is paused, and only a running one can take a snapshot that outlives it; resume it first", r.ID)
	case request.DiskOnly && !r.Pause.DiskOnly:
		return info, fault.New(fault.SandboxPaused, "sandbox %s is paused, and only a running one can take a snapshot of its disk alone; resume it first", r.ID)
	}
	if err := s.Pauser.CheckCurrent(ctx, r, lifecycle.Issue{}); errors.Is(err, nomadvar.ErrChanged) {
		return s.present(ctx, c, request)
	} else if err != nil {
		return info, err
	}
	if err := r.CheckOwnSnapshot(r.Pause.Snapshot); err != nil {
		return info, err
	}
	if request.Kind == snapshot.Manual || request.Kind == snapshot.Checkpoint {
		if err := repo.Snapshots.MarkAskedFor(ctx, r.Pause.Snapshot); err != nil {
			return info, err
		}
	}
	return repo.Snapshots.Get(ctx, r.Pause.Snapshot)
}

type Request struct {
	// Name implies Kept. If another snapshot has the name, it loses it and stays under its id.
	Name string
	// Kept makes it stay until it is deleted. Others are thinned, and go with their sandbox.
	Kept bool
	// DiskOnly leaves out the memory, so that whatever starts from it boots.
	DiskOnly bool
}

// Take saves a sandbox, which runs on. A paused one gives the snapshot of its pause, and cannot give a kept one.
func (s *Service) Take(ctx context.Context, c auth.Caller, id string, r Request) (Snapshot, error) {
	repo, err := s.Store.TenantRepository(c.Tenant)
	if err == nil && r.Name != "" {
		err = cmp.Or(checkSnapshotName(r.Name), s.mayTakeName(ctx, c, r.Name))
	}
	if err != nil {
		return Snapshot{}, err
	}
	// A kept snapshot outlives its sandbox's record, so it names its owner itself.
	info, err := s.present(ctx, c, nodeapi.SnapshotRequest{ID: id, Kind: snapshot.Manual, Kept: r.Kept || r.Name != "", Owner: c.OwnKeyID(), DiskOnly: r.DiskOnly})
	if err != nil || r.Name == "" {
		return Snapshot{Info: info}, err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), spec.FinishTimeout)
	defer cancel()
	if err = repo.Snapshots.SetName(ctx, r.Name, info.ID); err == nil {
		err = s.Index.NamesOf(c.Tenant).Set(ctx, r.Name, info.ID)
	}
	if err != nil {
		return Snapshot{}, fault.Wrap(err, fault.Unavailable, "snapshot %s was taken, but its name could not be stored; try again, and delete that one", info.ID)
	}
	return Snapshot{Info: info, Names: []string{r.Name}}, nil
}

// checkSnapshotName also refuses what a fork would take for a sandbox, or a rewind for an age.
func checkSnapshotName(name string) error {
	if _, err := time.ParseDuration(name); err == nil || snapshot.ValidSandbox(name) {
		return fault.Invalidf("%q cannot name a snapshot, since it reads as a duration or a sandbox's id; choose another name", name)
	}
	return snapshot.CheckName(name)
}

// Checkpoint saves a sandbox before a step that may have to be undone.
func (s *Service) Checkpoint(ctx context.Context, c auth.Caller, id string) (Snapshot, error) {
	info, err := s.present(ctx, c, nodeapi.SnapshotRequest{ID: id, Kind: snapshot.Checkpoint})
	return Snapshot{Info: info}, err
}
