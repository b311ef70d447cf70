package sandbox

import (
	"cmp"
	"context"
	"strings"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/node/builds"
	"github.com/yurt-sandbox/yurt/internal/node/disks"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/template"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

// findTemplate gets the booted snapshot that the sandbox is restored from, and makes it if the node has none.
func (b *Builder) findTemplate(ctx context.Context) (err error) {
	r, in := b.st.current(), b.vm.spec()
	var found template.Snapshot
	var build template.Build
	var buildID string
	switch {
	case r.Spec.Image != "":
		build, err = b.pullForJob(ctx)
	case r.Spec.Build == "" && template.Check(r.Spec.Template) == nil:
		found, err = b.node.Templates.Snapshot(ctx, r.Spec.Template, r.shape(), b.node.Disks.Room(ctx, disks.SharedOwner, in), b.st.progress)
	default:
		build, buildID, err = b.fetch(ctx, cmp.Or(r.Spec.Build, r.Spec.Template))
	}
	if err == nil && build.Root != "" {
		found, err = b.node.Templates.SnapshotOf(ctx, build, r.shape(), b.node.Disks.Room(ctx, build.Owner, in), b.st.progress)
	}
	if err != nil {
		return err
	}
	return b.st.update(func(r *Record) { r.Template, r.Build = found, buildID })
}

// pullForJob asks the registry at every start, so that a tag is current and a login still holds. All else is fetched once.
func (b *Builder) pullForJob(ctx context.Context) (template.Build, error) {
	found, err := b.pull(ctx, b.st.spec.Image, b.st.spec.ImageSecret, b.node.Host.Gateways().Transport())
	if err != nil {
		return template.Build{}, err
	}
	return b.node.Disks.Flatten(ctx, b.st.spec.Tenant, found, b.st.progress)
}

// fetch brings a template of the tenant, or a shared one, from the store to this node.
func (b *Builder) fetch(ctx context.Context, reference string) (build template.Build, id string, err error) {
	// The id of a tenant's own build needs no lookup: its manifest opens only under that id and the tenant's key.
	found := snapshot.Located{Build: reference}
	own, err := b.node.Store.Repository(b.st.spec.Tenant).Builds.Has(ctx, reference)
	if err == nil && !own {
		found, err = b.node.LocateBuild(ctx, b.st.spec, reference)
	}
	if fault.CodeOf(err) == fault.TemplateNotFound {
		return build, "", fault.New(fault.TemplateNotFound, "unknown template %q; the built-in ones are %s, and `yurt template list` shows the others",
			reference, strings.Join(template.Names(), ", "))
	} else if err != nil {
		return build, "", err
	}
	lineage, owner, err := b.openBuilds(ctx, found.Shared)
	if err != nil {
		return build, "", err
	}
	defer b.node.Holds.Release(ctx, lineage)
	build, err = builds.Fetch(ctx, lineage, found, b.node.Disks, owner)
	return build, found.Build, err
}

// Outdated reports whether a slot like this one would now start with another VMM, kernel, image or agent.
func (b *Builder) Outdated(ctx context.Context) bool {
	r := b.st.current()
	return b.node.Templates.Outdated(ctx, r.Template, r.shape())
}

// RemakeTemplate makes the snapshot that a slot like this one would start from now. The boot uses the warm slot's
// allocation, whose own VM is frozen and has touched little memory. So it is given up if the slot is claimed.
func (b *Builder) RemakeTemplate() (err error) {
	ctx, cancel := context.WithCancel(b.st.life)
	defer cancel()
	wait.AfterClose(ctx, b.st.claimed, cancel)
	defer func() {
		if err != nil && b.st.current().Status.Is(lifecycle.VMWarm) {
			b.st.warn("The slot's template could not be made again, so the slot stays as it is", err)
		}
	}()
	r, in := b.st.current(), b.vm.spec()
	if r.Build == "" && template.Check(r.Spec.Template) == nil && r.Spec.Image == "" {
		_, err = b.node.Templates.Snapshot(ctx, r.Spec.Template, r.shape(), b.node.Disks.Room(ctx, disks.SharedOwner, in), nil)
		return err
	}
	build := r.Template.Build()
	if build.Owner, in.UID = r.Spec.Tenant, b.node.FreeUID(); b.node.Disks.Owns(disks.SharedOwner, r.Template) {
		build.Owner = disks.SharedOwner
	}
	if build.Root, err = r.Template.RootDisk(); err == nil {
		_, err = b.node.Templates.SnapshotOf(ctx, build, r.shape(), b.node.Disks.Room(ctx, build.Owner, in), nil)
	}
	return err
}
