package disks

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/image"
	"github.com/yurt-sandbox/yurt/internal/template"
)

// Documents caches a registry's manifests beside the owner's disks. They are swept, and dropped at a revocation, as those are.
func (d *Cache) Documents(owner string) image.Cache { return documents{d, owner} }

type documents struct {
	disks *Cache
	owner string
}

func (d documents) Get(key string) []byte {
	path := d.disks.Path(d.owner, "document-"+key)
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

// Flatten makes an image's root disk, unless the owner has it on this node. A link named after the image leads to it.
func (d *Cache) Flatten(ctx context.Context, owner string, from *image.Image, progress func(string)) (template.Build, error) {
	build, link := template.Build{Owner: owner, Settings: from.Settings}, d.Path(owner, "image-"+from.Key)
	defer d.lock(link)()
	if root, err := os.Readlink(link); err == nil {
		d.quota.pin(ctx, owner, root)
	}
	if !use(link) {
		progress("Unpacking image " + from.Digest)
		id, err := d.CreateHashed(ctx, owner, func(ctx context.Context, file *os.File) error { return from.WriteDisk(ctx, file, MaxBytes) })
		if err != nil {
			return build, err
		}
		if err := errors.Join(os.RemoveAll(link), os.Symlink(d.Path(owner, id), link)); err != nil {
			return build, err
		}
	}
	root, err := os.Readlink(link)
	build.Root, build.RootID = root, strings.TrimPrefix(filepath.Base(root), ownerPrefix(owner))
	return build, err
}

// Spool keeps an archive in a file, since its parts are read in another order than they come.
func (d *Cache) Spool(ctx context.Context, owner string, archive io.Reader) (path string, err error) {
	file, err := d.scratch(ctx, owner)
	if err != nil {
		return "", err
	}
	err = d.quota.during(ctx, owner, func(ctx context.Context) error {
		for size := int64(0); ctx.Err() == nil; {
			n, err := io.CopyN(file, archive, 1<<20)
			switch size += n; {
			case size > MaxBytes:
				return fault.New(fault.TooLarge, "the image's archive is over the limit of %d GiB", MaxBytes>>30)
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
