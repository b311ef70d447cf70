package build

import (
	"archive/tar"
	"cmp"
	"context"
	"io"
	"slices"

	"github.com/yurt-sandbox/yurt/internal/control/claim"
	"github.com/yurt-sandbox/yurt/internal/control/tracker"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/recipe"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/spec"
)

// findBase returns the template, the build and the size that a stage's steps begin with.
func (b *builder) findBase(ctx context.Context, base recipe.Base) (order claim.Order, err error) {
	b.enter(PhaseBase, 0)
	switch {
	case base.Sandbox != "":
		order, err = b.baseFromSandbox(ctx, base.Sandbox)
	case base.Template != "":
		order, err = b.baseFromTemplate(ctx, base.Template)
	default:
		order, err = b.baseFromImage(ctx, base)
	}
	asked := spec.Shape{VCPUs: b.recipe.Size.VCPUs, MemoryMiB: b.recipe.Size.MemoryMiB, DiskMiB: b.recipe.Size.DiskMiB}
	order.Shape = asked.Or(shapeOf(b.current())).Or(order.Shape).Or(b.poolShape)
	return order, err
}

func (b *builder) baseFromTemplate(ctx context.Context, ref string) (claim.Order, error) {
	b.log.say("info", "Starting from template %s", ref)
	builtIn, err := b.service.Templates.BuiltIn(ctx)
	if err != nil || b.service.Templates.KnownBuiltIn(ref) {
		return claim.Order{Shape: spec.Shape{Template: ref}}, err
	}
	r, _, err := b.service.Templates.Build(ctx, b.caller.Tenant, ref)
	if fault.CodeOf(err) == fault.TemplateNotFound && slices.Contains(builtIn, ref) {
		return claim.Order{Shape: spec.Shape{Template: ref}}, nil
	}
	return claim.Order{Build: r.ID, Shape: spec.Shape{Template: r.Template}.Or(shapeOf(r))}, err
}

// baseFromSandbox stores the sandbox's files as a build of their own, if there are steps. Those must not run in the user's sandbox.
func (b *builder) baseFromSandbox(ctx context.Context, id string) (base claim.Order, _ error) {
	b.log.say("info", "Starting from the files of sandbox %s", id)
	r, settings, err := b.settingsOf(ctx, id)
	base.Shape = spec.Shape{VCPUs: r.VCPUs, MemoryMiB: r.MemoryMiB, DiskMiB: r.DiskMiB}
	if err != nil || len(b.recipe.Steps) == 0 {
		return base, err
	}
	own := b.service.Store.Repository(b.caller.Tenant)
	base.Build = snapshot.NewBuildID()
	base.Shape.Template = base.Build
	b.cleanups = append(b.cleanups, func(ctx context.Context) error { return own.Builds.Delete(ctx, base.Build) })
	_, err = b.publish(ctx, nodeapi.Publish{ID: id, Build: base.Build, Settings: settings})
	return base, err
}

// baseFromImage asks the registry at every build, so that a tag is current and the login is still valid.
func (b *builder) baseFromImage(ctx context.Context, base recipe.Base) (claim.Order, error) {
	request, archive := nodeapi.Import{Reference: base.Image, Secret: cmp.Or(b.current().LoginSecret(), base.RegistrySecret)}, io.Reader(nil)
	if base.Archive != "" {
		archive = b.own.OpenUpload(ctx, b.uploads[base.Archive])
	} else if base.Image == recipe.Scratch {
		request, archive = nodeapi.Import{}, emptyImage()
	}
	b.log.say("info", "Starting from %s", cmp.Or(base.Image, "an image's archive"))
	// Any sandbox will do. It lends the pull its egress policy, and the store its identity.
	if err := b.claim(ctx, claim.Order{}); err != nil {
		return claim.Order{}, err
	}
	defer b.discard(ctx)
	request.ID = b.vm().ID
	_, built, err := tracker.Call(ctx, b.service.Tracker, b.vm(), func(n nodeapi.Node) (nodeapi.Built, error) { return n.Import(ctx, request, archive) })
	if b.dropLogin(ctx); err != nil {
		return claim.Order{}, err
	}
	b.report.Image = built.Digest
	b.log.say("info", "The image is %s", built.Digest)
	err = b.service.Store.Repository(b.caller.Tenant).Builds.Use(ctx, built.Build)
	return claim.Order{Build: built.Build, Shape: spec.Shape{Template: built.Build}}, err
}

// emptyImage is what `docker save` would write of an image with no layers.
func emptyImage() io.Reader {
	archive, _ := archiveOf( // fixed names, so it cannot fail
		member{tar.Header{Name: "manifest.json"}, `[{"Config":"config.json"}]`},
		member{tar.Header{Name: "config.json"}, `{"os":"linux","architecture":"amd64","rootfs":{"type":"layers"}}`},
	)
	return archive
}
