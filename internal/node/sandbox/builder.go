package sandbox

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"os"
	"strings"
	"sync/atomic"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/image"
	"github.com/yurt-sandbox/yurt/internal/image/reference"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/node/builds"
	"github.com/yurt-sandbox/yurt/internal/node/disks"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/spec"
	"github.com/yurt-sandbox/yurt/internal/template"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

// Builder lends a sandbox's allocation, identity and egress policy to work on images and templates.
type Builder struct {
	st     *state
	vm     *vm
	egress *Egress
	node   *Shared

	// booting is set while the sandbox's start fetches or boots its template, and not while it waits for another's boot.
	// ownBuild is set once that template is known to be the tenant's own.
	booting, ownBuild atomic.Bool
}

// Import stores an image as a build. archive is read only if the request names no registry's image.
func (b *Builder) Import(ctx context.Context, request nodeapi.Import, archive io.Reader) (_ nodeapi.Built, err error) {
	ctx, cancel := b.st.within(ctx)
	defer cancel()
	var from *image.Image
	if request.Reference != "" {
		from, err = b.pull(ctx, request.Reference, request.Secret, b.egress.gateway.Transport())
	} else {
		var path string
		if path, err = b.node.Disks.Spool(ctx, b.st.spec.Tenant, archive); err != nil {
			return nodeapi.Built{}, err
		}
		defer os.Remove(path)
		from, err = image.OpenArchive(ctx, path)
	}
	if err != nil {
		return nodeapi.Built{}, err
	}
	lineage, owner, err := b.openBuilds(ctx, false)
	if err != nil {
		return nodeapi.Built{}, err
	}
	defer b.node.Holds.Release(ctx, lineage)
	built := nodeapi.Built{Build: snapshot.ImageBuildID(from.Key), Settings: from.Settings, Digest: from.Digest}
	if found, err := builds.Load(ctx, lineage, built.Build); found || err != nil {
		return built, err
	}
	build, err := b.node.Disks.Flatten(ctx, owner, from, b.st.progress)
	if err == nil {
		built.Stored, err = b.put(ctx, lineage, built.Build, build)
	}
	return built, err
}

func (b *Builder) pull(ctx context.Context, name, secret string, transport http.RoundTripper) (*image.Image, error) {
	access := image.Access{Transport: transport, Cache: b.node.Disks.Documents(b.st.spec.Tenant)}
	if secret != "" {
		if !b.egress.hasBroker {
			return nil, errNoBroker
		}
		registry, err := reference.Registry(name)
		if err != nil {
			return nil, err
		}
		if access.User, access.Password, err = b.egress.gateway.Login(ctx, secret, "https://"+registry+"/v2/"); err != nil {
			return nil, err
		}
	}
	return image.Pull(ctx, name, access)
}

// Publish stores the sandbox's files as a build. The sandbox runs on.
func (b *Builder) Publish(ctx context.Context, request nodeapi.Publish) (nodeapi.Built, error) {
	if !snapshot.IsBuild(request.Build) {
		return nodeapi.Built{}, fault.New(fault.Invalid, "%.100q is no build's id", request.Build)
	}
	ctx, cancel := b.st.limited(ctx, saveTimeout)
	defer cancel()
	lineage, owner, err := b.openBuilds(ctx, request.Shared)
	if err != nil {
		return nodeapi.Built{}, err
	}
	defer b.node.Holds.Release(ctx, lineage)

	from := b.st.current().Template
	build := template.Build{Owner: owner, RootID: from.ImageID, Root: from.BaseDisk, Settings: request.Settings}
	if build.Network.Policy = request.Egress; request.Shared {
		build.Network.Policy = withoutSecrets(request.Egress) // every tenant can read it
	}
	if build.TopID, err = b.export(ctx, owner); err != nil {
		return nodeapi.Built{}, err
	}
	build.Top = b.node.Disks.Path(owner, build.TopID)
	stored, err := b.put(ctx, lineage, request.Build, build)
	if err != nil {
		return nodeapi.Built{}, err
	}
	return nodeapi.Built{Build: request.Build, Settings: request.Settings, Manifest: lineage.Head().Digest(), Stored: stored}, nil
}

// export makes a disk of the files by which the guest differs from its root disk.
func (b *Builder) export(ctx context.Context, owner string) (id string, err error) {
	b.st.touch()
	if b.st.identity != nil { // a snapshot's wake would let the processes run half way through
		if err := b.vm.saving.Acquire(ctx, 1); err != nil {
			return "", err
		}
		defer b.vm.saving.Release(1)
	}
	changes, err := b.vm.net.Guest.Export(ctx)
	if err != nil {
		return "", fault.Wrap(err, fault.Unavailable, "the agent of sandbox %s did not hand over its files", b.st.id)
	}
	defer changes.Close()
	return b.node.Disks.CreateHashed(ctx, owner, func(ctx context.Context, file *os.File) error {
		return image.WriteTop(ctx, changes, file, disks.MaxBytes)
	})
}

func (b *Builder) put(ctx context.Context, lineage *snapshot.Lineage, id string, build template.Build) (stored int64, err error) {
	storing := b.node.Tenants.Of(b.st.spec.Tenant).StoringBase
	if err := storing.Acquire(ctx, 1); err != nil {
		return 0, err
	}
	defer storing.Release(1)
	return builds.Put(ctx, lineage, id, build, b.st.progress)
}

// openBuilds opens the tenant's builds, or the shared ones, and names their owner on this node.
func (b *Builder) openBuilds(ctx context.Context, shared bool) (_ *snapshot.Lineage, owner string, _ error) {
	if shared {
		return b.node.Store.Shared().NewKeyring().Lineage(snapshot.NoKey, b.node.Cache, b.st.id, newID()), disks.SharedOwner, nil
	}
	id := b.st.identity
	if id == nil {
		return nil, "", errNoIdentity
	}
	if err := id.Check(ctx); err != nil {
		return nil, "", err
	}
	return id.Tenant.Keyring.Lineage(id.Key, b.node.Cache, b.st.id, newID()), b.st.spec.Tenant, nil
}

// findTemplate gets the booted snapshot that the sandbox is restored from, and makes it if the node has none.
func (b *Builder) findTemplate(ctx context.Context) (err error) {
	b.booting.Store(true)
	defer b.booting.Store(false)
	roomOf := func(owner string) template.Room {
		b.ownBuild.Store(owner != disks.SharedOwner)
		room := b.node.Disks.Room(ctx, owner, b.vm.spec())
		room.Waiting, room.Connect = func(waiting bool) { b.booting.Store(!waiting) }, b.connect
		return room
	}
	r := b.st.current()
	var found template.Snapshot
	var build template.Build
	var buildID string
	switch {
	case r.Spec.Image != "":
		build, err = b.pullForJob(ctx)
	case b.isBuiltIn(ctx):
		found, err = b.node.Templates.Snapshot(ctx, r.Spec.Template, r.shape(), roomOf(disks.SharedOwner), b.st.progress)
	default:
		build, buildID, err = b.fetch(ctx, cmp.Or(r.Spec.Build, r.Spec.Template))
	}
	if err == nil && build.Root != "" {
		build.Network = b.networkFor(build)
		found, err = b.node.Templates.SnapshotOf(ctx, build, r.shape(), roomOf(build.Owner), b.st.progress)
	}
	if err == nil && found.Network.Open() {
		err = copyNames(found.Dir, b.st.dir)
	}
	if err != nil {
		return err
	}
	return b.st.update(func(r *Record) { r.Template, r.Build = found, buildID })
}

// isBuiltIn reports whether the sandbox starts from one of the node's templates. The API has looked up a slot's name already.
func (b *Builder) isBuiltIn(ctx context.Context) bool {
	s := b.st.spec
	if s.Build != "" || template.Check(s.Template) != nil {
		return false
	} else if s.Template != spec.DockerTemplate || s.Pool != "" {
		return true
	}
	// A job without an identity can look up nothing, which is Invalid. Any other failure comes again when the build is fetched.
	_, err := b.node.LocateBuild(ctx, s, s.Template)
	return fault.CodeOf(err) == fault.TemplateNotFound || fault.CodeOf(err) == fault.Invalid
}

// HasOwnTemplate reports whether the sandbox has started from a template or image of its tenant's, or is booting one.
func (b *Builder) HasOwnTemplate() bool {
	return b.ownBuild.Load() || b.node.Disks.Owns(b.st.spec.Tenant, b.st.current().Template)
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
		room := b.node.Disks.Room(ctx, build.Owner, in)
		room.Connect = b.connect
		_, err = b.node.Templates.SnapshotOf(ctx, build, r.shape(), room, nil)
	}
	return err
}
