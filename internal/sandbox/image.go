package sandbox

import (
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/image"
	"github.com/yurt-sandbox/yurt/internal/image/reference"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/template"
)

// pullForJob asks the registry at every start, so that a tag is current and a login still holds. All else is fetched once.
func (l *launch) pullForJob(ctx context.Context) (template.Build, error) {
	found, err := l.pull(ctx, l.spec.Image, l.spec.ImageSecret, l.host.gateways.Transport())
	if err != nil {
		return template.Build{}, err
	}
	return l.flatten(ctx, found)
}

func (s *Sandbox) pull(ctx context.Context, name, secret string, transport http.RoundTripper) (*image.Image, error) {
	access := image.Access{Transport: transport, Cache: documents{s.host.disks, s.spec.Tenant}}
	if secret != "" {
		if !s.hasBroker() {
			return nil, errNoBroker
		}
		registry, err := reference.Registry(name)
		if err != nil {
			return nil, err
		}
		if access.User, access.Password, err = s.gateway.Login(ctx, secret, "https://"+registry+"/v2/"); err != nil {
			return nil, err
		}
	}
	return image.Pull(ctx, name, access)
}

// documents is an image.Cache beside the tenant's disks. It is swept, and dropped at a revocation, as they are.
type documents struct {
	disks *disks
	owner string
}

func (d documents) Get(key string) []byte {
	path := d.disks.path(d.owner, "document-"+key)
	use(path)
	document, _ := os.ReadFile(path) // what cannot be read is fetched again
	return document
}

func (d documents) Put(key string, document []byte) {
	ctx, cancel := context.WithCancel(context.Background()) // a document may be evicted at once
	defer cancel()
	_, _ = d.disks.create(ctx, d.owner, func(_ context.Context, file *os.File) (string, error) {
		_, err := file.Write(document)
		return "document-" + key, err
	})
}

// flatten makes an image's root disk, unless the tenant has it on this node. A link named after the image leads to it.
func (s *Sandbox) flatten(ctx context.Context, from *image.Image) (template.Build, error) {
	disks, build := s.host.disks, template.Build{Owner: s.spec.Tenant, Settings: from.Settings}
	link := disks.path(build.Owner, "image-"+from.Key)
	defer disks.lock(link)()
	if root, err := os.Readlink(link); err == nil {
		disks.quota.hold(ctx, build.Owner, root)
	}
	if !use(link) {
		s.event("Unpacking image %s", from.Digest)
		id, err := disks.createHashed(ctx, build.Owner, func(ctx context.Context, file *os.File) error { return from.WriteDisk(ctx, file, maxDiskBytes) })
		if err != nil {
			return build, err
		}
		if err := errors.Join(os.RemoveAll(link), os.Symlink(disks.path(build.Owner, id), link)); err != nil {
			return build, err
		}
	}
	root, err := os.Readlink(link)
	build.Root, build.RootID = root, strings.TrimPrefix(filepath.Base(root), ownerPrefix(build.Owner))
	return build, err
}

// Import implements nodeapi.Node.
func (h *Host) Import(ctx context.Context, request nodeapi.Import, archive io.Reader) (nodeapi.Built, error) {
	s, err := h.running(ctx, request.ID)
	if err != nil {
		return nodeapi.Built{}, err
	}
	ctx, cancel := s.Within(ctx)
	defer cancel()
	var from *image.Image
	if request.Reference != "" {
		from, err = s.pull(ctx, request.Reference, request.Secret, s.gateway.Transport())
	} else {
		var path string
		if path, err = s.spool(ctx, archive); err != nil {
			return nodeapi.Built{}, err
		}
		defer os.Remove(path)
		from, err = image.OpenArchive(ctx, path)
	}
	if err != nil {
		return nodeapi.Built{}, err
	}
	lineage, _, err := s.buildLineage(ctx, false)
	if err != nil {
		return nodeapi.Built{}, err
	}
	defer h.releaseHold(ctx, lineage)
	built := nodeapi.Built{Build: snapshot.ImageBuildID(from.Key), Settings: from.Settings, Digest: from.Digest}
	if found, err := load(ctx, lineage, built.Build); found || err != nil {
		return built, err
	}
	build, err := s.flatten(ctx, from)
	if err == nil {
		built.Stored, err = s.storeBuild(ctx, lineage, built.Build, build)
	}
	return built, err
}

// spool keeps an archive in a file, since its parts are read in another order than they come.
func (s *Sandbox) spool(ctx context.Context, archive io.Reader) (path string, err error) {
	file, err := s.host.disks.scratch(ctx, s.spec.Tenant)
	if err != nil {
		return "", err
	}
	err = s.host.disks.quota.during(ctx, s.spec.Tenant, func(ctx context.Context) error {
		for size := int64(0); ctx.Err() == nil; {
			n, err := io.CopyN(file, archive, 1<<20)
			switch size += n; {
			case size > maxDiskBytes:
				return fault.New(fault.TooLarge, "the image's archive is over the limit of %d GiB", maxDiskBytes>>30)
			case err == io.EOF: //nolint:errorlint // an error that only wraps it is a failure
				return nil
			case err != nil:
				return err
			}
		}
		return ctx.Err()
	})
	if err = errors.Join(err, file.Close()); err != nil {
		_ = os.Remove(file.Name())
	}
	return file.Name(), err
}

// command is what a job's sandbox runs, or nil. With an image, the job's command and
// arguments take the place of its Cmd and follow its Entrypoint, as with a container.
func (l *launch) command() *guest.Task {
	if l.spec.Image == "" {
		return l.work.Command
	}
	settings, task := l.current().Template.Settings, guest.Task{User: l.spec.User}
	argv := settings.Cmd
	if l.work.Command != nil {
		if task = *l.work.Command; task.Command != "" {
			argv = append([]string{task.Command}, task.Args...)
		} else if len(task.Args) > 0 {
			argv = task.Args
		}
	}
	if argv = slices.Concat(settings.Entrypoint, argv); len(argv) == 0 {
		return nil
	}
	task.Command, task.Args = argv[0], argv[1:]
	return &task
}
