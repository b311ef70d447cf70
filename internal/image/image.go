// Package image turns OCI images, and the changes that a guest exports, into read-only ext4 disks.
//
// Both are hostile. Their files exist only as a tree in memory and as bytes in a scratch file,
// so no name or link in them ever reaches the host's file system.
//
// The calling process only fetches bytes. Each call starts a reader, a process without privileges, which parses them
// and writes the disk. job.go is the caller's side, reader.go the reader's, and jail_linux.go confines it.
package image

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/guest"
)

const (
	// maxDocument bounds a manifest, an index or a configuration.
	maxDocument = 4 << 20
	maxLayers   = 256
)

// Image is a linux/amd64 image whose layers have not been read yet.
type Image struct {
	// Digest is that of the manifest. An archive of `docker save` may have none, and gives the image's id.
	// It is the reader's word, and only to be shown.
	Digest string
	// Key is what to keep the image's disk and settings under. It is the digest, as this process computed it,
	// of the archive or of the manifest or index that the reference names, and so covers all that a reader is given.
	Key      string
	Settings guest.Settings

	layers []layer
	// The layers are in one of these.
	registry *registry
	archive  string
}

func invalid(format string, args ...any) error { return fault.New(fault.Invalid, format, args...) }

// OpenArchive reads what `docker save` wrote, or a tar of an OCI layout, compressed or not.
// The file must stay until WriteDisk has returned.
func OpenArchive(ctx context.Context, path string) (*Image, error) {
	found, err := describe(ctx, job{order: order{Task: describeArchive}, archive: path})
	if err != nil {
		return nil, err
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	defer context.AfterFunc(ctx, func() { _ = file.Close() })()
	key, _, err := v1.SHA256(file)
	if err != nil {
		return nil, cmp.Or(ctx.Err(), err)
	}
	found.archive, found.Key = path, key.String()
	return found, nil
}

func describe(ctx context.Context, j job) (*Image, error) {
	d, err := j.run(ctx)
	if err != nil {
		return nil, err
	}
	if _, err := v1.NewHash(d.Digest); err != nil {
		return nil, errors.New("the image's reader gave no digest")
	}
	return &Image{Digest: d.Digest, Settings: d.Settings, layers: d.Layers}, nil
}

// WriteDisk applies the layers as a container runtime would, and writes the result to out as ext4.
// limit bounds the disk, and the unpacked layers together. As much again is needed beside out meanwhile.
func (i *Image) WriteDisk(ctx context.Context, out *os.File, limit int64) error {
	j := job{order: order{Task: writeArchived, Layers: i.layers, Limit: limit}, archive: i.archive, out: out}
	if i.registry != nil {
		j.Task, j.open, j.opens = writePulled, i.registry.layer, maxLayers
	}
	_, err := j.run(ctx)
	return err
}

// WriteTop writes a tar archive with OCI whiteouts to out, as an ext4 disk that is a lower layer for overlayfs.
func WriteTop(ctx context.Context, changes io.Reader, out *os.File, limit int64) error {
	open := func(context.Context, part) (io.ReadCloser, error) { return io.NopCloser(changes), nil }
	_, err := job{order: order{Task: writeChanges, Limit: limit}, out: out, open: open, opens: 1}.run(ctx)
	return err
}

// within says where a fault was met. Any other error comes from reading, unless it is the host's or the context's.
func within(where string, err error) error {
	if shown, ok := errors.AsType[*fault.Error](err); ok {
		return fault.New(shown.Code, "%s: %s", where, shown.Message)
	}
	if err == nil || isHosts(err) {
		return err
	}
	return invalid("%s: the archive is damaged or cut short (%.200v)", where, err)
}

func isHosts(err error) bool {
	_, ofFile := errors.AsType[*os.PathError](err)
	return ofFile || errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)
}
