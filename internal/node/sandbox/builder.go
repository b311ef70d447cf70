package sandbox

import (
	"context"
	"io"
	"net/http"
	"os"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/image"
	"github.com/yurt-sandbox/yurt/internal/image/reference"
	"github.com/yurt-sandbox/yurt/internal/node/builds"
	"github.com/yurt-sandbox/yurt/internal/node/disks"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/template"
)

// Builder lends a sandbox's allocation, identity and egress policy to work on images and templates.
type Builder struct {
	st     *state
	vm     *vm
	egress *Egress
	node   *Shared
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
