package sandbox

import (
	"cmp"
	"context"
	"encoding/json"
	"strings"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/template"
)

const (
	buildVersion = 1
	// sharedOwner owns the operator's templates on a node. No tenant can have this name.
	sharedOwner = "_shared"
)

// diskIDs names the read-only disks that a guest has. Equal ids mean equal bytes.
type diskIDs struct {
	ImageID string `json:"image_id"`
	TopID   string `json:"top_id,omitempty"`
}

// storedBuild is the Extra of a build's manifest.
type storedBuild struct {
	Version int `json:"version"`
	diskIDs
	Settings guest.Settings `json:"settings"`
}

func buildIn(m *snapshot.Manifest) (storedBuild, error) {
	var build storedBuild
	if err := json.Unmarshal(m.Extra, &build); err != nil || build.Version != buildVersion {
		return build, fault.New(fault.Unsupported, "build %s is of version %d, and this node reads version %d; upgrade its plugin", m.ID, build.Version, buildVersion)
	}
	return build, nil
}

// findSnapshot gets the booted snapshot that the sandbox is restored from, making it if need be.
func (l *launch) findSnapshot(ctx context.Context) (err error) {
	progress := func(message string) { l.event("%s", message) }
	var found template.Snapshot
	var build template.Build
	var buildID string
	switch {
	case l.spec.Image != "":
		build, err = l.pullForJob(ctx)
	case l.spec.Build == "" && template.Check(l.spec.Template) == nil:
		found, err = l.host.templates.Snapshot(ctx, l.spec.Template, l.shape(), l.room(ctx, sharedOwner), progress)
	default:
		build, buildID, err = l.fetchBuild(ctx, cmp.Or(l.spec.Build, l.spec.Template))
	}
	if err == nil && build.Root != "" {
		found, err = l.host.templates.SnapshotOf(ctx, build, l.shape(), l.room(ctx, build.Owner), progress)
	}
	if err != nil {
		return err
	}
	return l.update(func(r *record) { r.Template, r.Build = found, buildID })
}

// room lends the sandbox's allocation, which has no VM yet or only a frozen one, to the boot of an owner's template.
func (s *Sandbox) room(ctx context.Context, owner string) template.Room {
	spec, quota := s.vmSpec(), s.host.disks.quota
	return template.Room{
		UID: spec.UID, Limits: spec.Limits,
		Hold:  func(dir string) { quota.hold(ctx, owner, dir) },
		Admit: func() error { return quota.enforce(owner) },
	}
}

// fetchBuild brings a template of the tenant, or a shared one, from the store to this node.
func (s *Sandbox) fetchBuild(ctx context.Context, reference string) (build template.Build, id string, err error) {
	found, err := s.host.locate.in(ctx, s.host.store, s.spec, reference)
	if fault.CodeOf(err) == fault.TemplateNotFound {
		return build, "", fault.New(fault.TemplateNotFound, "unknown template %q; the built-in ones are %s, and `yurt template list` shows the others",
			reference, strings.Join(template.Names(), ", "))
	} else if err != nil {
		return build, "", err
	}
	lineage, owner, err := s.buildLineage(ctx, found.Shared)
	if err != nil {
		return build, "", err
	}
	defer s.host.releaseHold(ctx, lineage)
	manifest, err := lineage.LoadBuild(ctx, found)
	if err != nil {
		return build, "", err
	}
	stored, err := buildIn(manifest)
	if err != nil {
		return build, "", err
	}
	build, err = s.host.fetchDisks(ctx, lineage, owner, stored.diskIDs)
	build.Settings = stored.Settings
	return build, found.Build, err
}

// buildLineage opens the tenant's builds, or the shared ones, and names their owner on this node.
func (s *Sandbox) buildLineage(ctx context.Context, shared bool) (_ *snapshot.Lineage, owner string, _ error) {
	if shared {
		return s.host.store.Shared().NewKeyring().Lineage(snapshot.NoKey, s.host.cache, s.id, newID()), sharedOwner, nil
	}
	if s.timeline == nil {
		return nil, "", errNoIdentity
	}
	if err := s.checkKey(ctx); err != nil {
		return nil, "", err
	}
	return s.timeline.tenant.keyring.Lineage(s.timeline.key, s.host.cache, s.id, newID()), s.spec.Tenant, nil
}
