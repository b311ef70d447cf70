package sandbox

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/snapshot/layer"
	"github.com/yurt-sandbox/yurt/internal/template"
)

const (
	// maxDiskBytes bounds a disk that is made from an image, or from a guest's files.
	maxDiskBytes = 32 << 30
	// disksAtOnce bounds the memory that one owner's disks take while they are made, since each holds its list of files.
	disksAtOnce = 2
	// diskRetention is how long a node keeps a disk in clear after its last use.
	diskRetention = time.Hour
)

// disks holds the read-only disks that are not the node's own: tenants' templates, images,
// and older builds of the built-in templates. A disk is named after its owner and its id, and never changes.
type disks struct {
	dir   string
	quota *quota
	// making has a *sync.Mutex for each disk that is being made.
	making sync.Map
	// turns has a *semaphore.Weighted for each owner.
	turns sync.Map
}

func ownerPrefix(owner string) string { return url.QueryEscape(owner) + "@" }

func (d *disks) path(owner, id string) string {
	return filepath.Join(d.dir, ownerPrefix(owner)+url.QueryEscape(id))
}

func (d *disks) owns(owner, path string) bool { return strings.HasPrefix(path, d.path(owner, "")) }

// use reports whether the disk is there, and keeps it from the next sweeps.
func use(path string) bool { return os.Chtimes(path, time.Time{}, time.Now()) == nil }

func (d *disks) lock(path string) (unlock func()) {
	held, _ := d.making.LoadOrStore(path, new(sync.Mutex))
	held.(*sync.Mutex).Lock()
	return held.(*sync.Mutex).Unlock
}

// create has fill write a new disk, which gets the id that fill returns. It is not evicted before ctx ends.
func (d *disks) create(ctx context.Context, owner string, fill func(context.Context, *os.File) (id string, err error)) (id string, err error) {
	file, err := d.scratch(ctx, owner)
	if err != nil {
		return "", err
	}
	defer os.Remove(file.Name())
	defer file.Close()
	err = d.quota.during(ctx, owner, func(ctx context.Context) (err error) {
		id, err = fill(ctx, file)
		return err
	})
	if err != nil {
		return "", err
	}
	d.quota.hold(ctx, owner, d.path(owner, id))
	// Any VMM's user may read it, and its directory keeps others out.
	if err := errors.Join(file.Chmod(0o644), file.Sync()); err != nil {
		return "", err
	}
	return id, os.Rename(file.Name(), d.path(owner, id))
}

func (d *disks) scratch(ctx context.Context, owner string) (*os.File, error) {
	if err := os.MkdirAll(d.dir, 0o700); err != nil {
		return nil, err
	}
	path := d.path(owner, "part-"+rand.Text())
	d.quota.hold(ctx, owner, path)
	return os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
}

// createHashed is create for a disk whose id is the digest of its content.
func (d *disks) createHashed(ctx context.Context, owner string, fill func(context.Context, *os.File) error) (id string, err error) {
	stored, _ := d.turns.LoadOrStore(owner, semaphore.NewWeighted(disksAtOnce))
	turns := stored.(*semaphore.Weighted)
	if err := turns.Acquire(ctx, 1); err != nil {
		return "", err
	}
	defer turns.Release(1)
	return d.create(ctx, owner, func(ctx context.Context, file *os.File) (string, error) {
		if err := fill(ctx, file); err != nil {
			return "", err
		}
		sum := sha256.New()
		_, err := io.Copy(sum, io.NewSectionReader(file, 0, 2*maxDiskBytes))
		return hex.EncodeToString(sum.Sum(nil)), err
	})
}

// fetchDisks finds on this node the disks of the lineage's head, and unpacks from the store those that are missing.
func (h *Host) fetchDisks(ctx context.Context, lineage *snapshot.Lineage, owner string, ids diskIDs) (build template.Build, err error) {
	build = template.Build{Owner: owner, RootID: ids.ImageID, TopID: ids.TopID}
	for _, name := range template.Names() {
		if path, found := h.templates.BaseDisk(name, ids.ImageID); found {
			build.Root = path
		}
	}
	if build.Root == "" {
		build.Root, err = h.disks.unpack(ctx, lineage, snapshot.Root, owner, ids.ImageID)
	}
	if err == nil && ids.TopID != "" {
		build.Top, err = h.disks.unpack(ctx, lineage, snapshot.Top, owner, ids.TopID)
	}
	return build, err
}

func (d *disks) unpack(ctx context.Context, lineage *snapshot.Lineage, layerName, owner, id string) (path string, err error) {
	path = d.path(owner, id)
	defer d.lock(path)()
	d.quota.hold(ctx, owner, path)
	if use(path) {
		return path, nil
	}
	var reader *layer.Reader
	if reader, err = lineage.Open(ctx, layerName); err != nil {
		return "", err
	}
	defer reader.Close()
	_, err = d.create(ctx, owner, func(ctx context.Context, file *os.File) (string, error) {
		return id, errors.Join(file.Truncate(reader.Size()), reader.CopyTo(ctx, file))
	})
	if err != nil {
		return "", fmt.Errorf("write the template's disk: %w", lineage.Explain(err))
	}
	return path, nil
}

// dropDisks removes the disks that no VM has, and that are either the revoked tenant's or long unused.
// With an owner's last disk go the booted snapshots of its templates.
func (h *Host) dropDisks(revoked string) error {
	for _, s := range h.all() {
		if t := s.current().Template; !s.Ended() && s.spec.Tenant != revoked {
			for _, path := range []string{t.BaseDisk, t.TopDisk} {
				if filepath.Dir(path) == h.disks.dir {
					use(path)
				}
			}
		}
	}
	entries, err := os.ReadDir(h.disks.dir)
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	hasDisks := map[string]bool{}
	if revoked != "" {
		hasDisks[revoked] = false // an earlier call may have removed its disks, and failed before its snapshots
	}
	for _, entry := range entries {
		escaped, _, _ := strings.Cut(entry.Name(), "@")
		owner, _ := url.QueryUnescape(escaped)
		path := filepath.Join(h.disks.dir, entry.Name())
		info, statErr := os.Stat(path)
		keep := statErr == nil && owner != revoked && time.Since(info.ModTime()) < diskRetention
		if hasDisks[owner] = hasDisks[owner] || keep; !keep {
			err = errors.Join(err, os.RemoveAll(path))
		}
	}
	for owner, has := range hasDisks {
		if !has {
			err = errors.Join(err, h.templates.Drop(owner))
		}
	}
	return err
}
