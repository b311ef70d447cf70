package sandbox

import (
	"context"
	"encoding/json"
	"os"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/image"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/template"
)

// Settings implements nodeapi.Node.
func (h *Host) Settings(_ context.Context, id string) (guest.Settings, error) {
	s, err := h.living(id)
	if err != nil {
		return guest.Settings{}, err
	}
	return s.current().Template.Settings, nil
}

// Publish implements nodeapi.Node.
func (h *Host) Publish(ctx context.Context, request nodeapi.Publish) (nodeapi.Built, error) {
	s, err := h.running(ctx, request.ID)
	if err != nil {
		return nodeapi.Built{}, err
	}
	if !snapshot.IsBuild(request.Build) {
		return nodeapi.Built{}, fault.New(fault.Invalid, "%.100q is no build's id", request.Build)
	}
	ctx, cancel := s.limited(ctx, saveTimeout)
	defer cancel()
	lineage, owner, err := s.buildLineage(ctx, request.Shared)
	if err != nil {
		return nodeapi.Built{}, err
	}
	defer h.releaseHold(ctx, lineage)

	from := s.current().Template
	build := template.Build{Owner: owner, RootID: from.ImageID, Root: from.BaseDisk, Settings: request.Settings}
	if build.TopID, err = s.export(ctx, owner); err != nil {
		return nodeapi.Built{}, err
	}
	build.Top = h.disks.path(owner, build.TopID)
	stored, err := s.storeBuild(ctx, lineage, request.Build, build)
	if err != nil {
		return nodeapi.Built{}, err
	}
	return nodeapi.Built{Build: request.Build, Settings: request.Settings, Manifest: lineage.Head().Digest(), Stored: stored}, nil
}

// export makes a disk of the files by which the guest differs from its root disk.
func (s *Sandbox) export(ctx context.Context, owner string) (id string, err error) {
	s.touch()
	if t := s.timeline; t != nil { // a snapshot's wake would let the processes run half way through
		if err := t.turn.Acquire(ctx, 1); err != nil {
			return "", err
		}
		defer t.turn.Release(1)
	}
	changes, err := s.guest.Export(ctx)
	if err != nil {
		return "", fault.Wrap(err, fault.Unavailable, "the agent of sandbox %s did not hand over its files", s.id)
	}
	defer changes.Close()
	return s.host.disks.createHashed(ctx, owner, func(ctx context.Context, file *os.File) error {
		return image.WriteTop(ctx, changes, file, maxDiskBytes)
	})
}

// storeBuild returns the bytes that the build added to the store.
func (s *Sandbox) storeBuild(ctx context.Context, lineage *snapshot.Lineage, id string, build template.Build) (stored int64, err error) {
	extra, err := json.Marshal(storedBuild{Version: buildVersion, diskIDs: diskIDs{build.RootID, build.TopID}, Settings: build.Settings})
	if err != nil {
		return 0, err
	}
	storing := s.host.tenant(s.spec.Tenant).storingBase
	if err := storing.Acquire(ctx, 1); err != nil {
		return 0, err
	}
	defer storing.Release(1)
	if stored, err = s.storeDisks(ctx, lineage, build); err != nil {
		return 0, err
	}
	_, err = lineage.Save(ctx, snapshot.Info{ID: id, Kind: snapshot.Template, Time: time.Now(), Kept: true}, extra)
	return stored, err
}
