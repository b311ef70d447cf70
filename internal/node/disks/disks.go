// Package disks caches the read-only disks that are not the node's own: tenants' templates, images,
// and older builds of the built-in templates. They are in clear, so they go soon after their last use.
package disks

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
	"syscall"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/yurt-sandbox/yurt/internal/node/host"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/snapshot/layer"
	"github.com/yurt-sandbox/yurt/internal/template"
	"github.com/yurt-sandbox/yurt/internal/vmm"
)

const (
	// SharedOwner owns the operator's templates. No tenant can have this name.
	SharedOwner = "_shared"
	// MaxBytes bounds a disk that is made from an image, or from a guest's files.
	MaxBytes = 32 << 30
	// disksAtOnce bounds the memory that one owner's disks take while they are made, since each holds its list of files.
	disksAtOnce = 2
	// diskRetention is how long a node keeps a disk in clear after its last use.
	diskRetention = time.Hour
)

// IDs names the read-only disks that a guest has. Equal ids mean equal bytes.
type IDs struct {
	ImageID string `json:"image_id"`
	TopID   string `json:"top_id,omitempty"`
}

// Cache holds the disks. Each is named after its owner and its id, and never changes.
type Cache struct {
	dir       string
	templates host.Templates
	quota     *quota
	// making has a *sync.Mutex for each disk that is being made.
	making sync.Map
	// turns has a *semaphore.Weighted for each owner.
	turns sync.Map
}

// Open returns the cache in dir. quotaBytes limits each tenant's disks and booted snapshots, and 0 is a share of the
// file system. used lists the paths of those that a tenant's sandboxes have.
func Open(dir string, templates host.Templates, quotaBytes int64, used func(tenant string) []string) (*Cache, error) {
	if quotaBytes == 0 {
		var stat syscall.Statfs_t
		if err := syscall.Statfs(filepath.Dir(dir), &stat); err != nil {
			return nil, fmt.Errorf("measure %s: %w", filepath.Dir(dir), err)
		}
		quotaBytes = int64(stat.Blocks) * stat.Frsize / quotaShare
	}
	return &Cache{dir: dir, templates: templates, quota: &quota{bytes: quotaBytes, dir: dir, templates: templates, used: used}}, nil
}

func ownerPrefix(owner string) string { return url.QueryEscape(owner) + "@" }

// Path is where a disk is, or would be.
func (d *Cache) Path(owner, id string) string {
	return filepath.Join(d.dir, ownerPrefix(owner)+url.QueryEscape(id))
}

// Owns reports whether a template has a disk of that owner.
func (d *Cache) Owns(owner string, t template.Snapshot) bool {
	return strings.HasPrefix(t.BaseDisk, d.Path(owner, "")) || strings.HasPrefix(t.TopDisk, d.Path(owner, ""))
}

// Room charges the boot of a template to its owner's quota, and keeps the result from eviction until ctx ends.
func (d *Cache) Room(ctx context.Context, owner string, in vmm.Spec) template.Room {
	return template.Room{
		UID: in.UID, Limits: in.Limits,
		Pin:   func(dir string) { d.quota.pin(ctx, owner, dir) },
		Admit: func() error { return d.quota.enforce(owner) },
	}
}

// use reports whether the disk is there, and keeps it from the next sweeps.
func use(path string) bool { return os.Chtimes(path, time.Time{}, time.Now()) == nil }

func (d *Cache) lock(path string) (unlock func()) {
	held, _ := d.making.LoadOrStore(path, new(sync.Mutex))
	held.(*sync.Mutex).Lock()
	return held.(*sync.Mutex).Unlock
}

// create has fill write a new disk, which gets the id that fill returns. It is not evicted before ctx ends.
func (d *Cache) create(ctx context.Context, owner string, fill func(context.Context, *os.File) (id string, err error)) (id string, err error) {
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
	d.quota.pin(ctx, owner, d.Path(owner, id))
	// Any VMM's user may read it, and its directory keeps others out.
	if err := errors.Join(file.Chmod(0o644), file.Sync()); err != nil {
		return "", err
	}
	return id, os.Rename(file.Name(), d.Path(owner, id))
}

func (d *Cache) scratch(ctx context.Context, owner string) (*os.File, error) {
	if err := os.MkdirAll(d.dir, 0o700); err != nil {
		return nil, err
	}
	path := d.Path(owner, "part-"+rand.Text())
	d.quota.pin(ctx, owner, path)
	return os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
}

// CreateHashed is create for a disk whose id is the digest of its content.
func (d *Cache) CreateHashed(ctx context.Context, owner string, fill func(context.Context, *os.File) error) (id string, err error) {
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
		_, err := io.Copy(sum, io.NewSectionReader(file, 0, 2*MaxBytes))
		return hex.EncodeToString(sum.Sum(nil)), err
	})
}

// Fetch finds on this node the disks of the lineage's head, and unpacks from the store those that are missing.
func (d *Cache) Fetch(ctx context.Context, lineage *snapshot.Lineage, owner string, ids IDs) (build template.Build, err error) {
	build = template.Build{Owner: owner, RootID: ids.ImageID, TopID: ids.TopID}
	for _, name := range template.Names() {
		if path, found := d.templates.BaseDisk(name, ids.ImageID); found {
			build.Root = path
		}
	}
	if build.Root == "" {
		build.Root, err = d.unpack(ctx, lineage, snapshot.Root, owner, ids.ImageID)
	}
	if err == nil && ids.TopID != "" {
		build.Top, err = d.unpack(ctx, lineage, snapshot.Top, owner, ids.TopID)
	}
	return build, err
}

// FetchModules is Fetch for the disk with the modules of the head's kernel. An empty id is no disk.
func (d *Cache) FetchModules(ctx context.Context, lineage *snapshot.Lineage, owner, id string) (template.Modules, error) {
	if id == "" {
		return template.Modules{}, nil
	}
	path, err := d.unpack(ctx, lineage, snapshot.Modules, owner, id)
	return template.Modules{ModulesDisk: path, ModulesID: id}, err
}

func (d *Cache) unpack(ctx context.Context, lineage *snapshot.Lineage, layerName, owner, id string) (path string, err error) {
	path = d.Path(owner, id)
	defer d.lock(path)()
	d.quota.pin(ctx, owner, path)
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

// Sweep removes the disks that are either the revoked tenant's, or long unused. inUse has the templates of the
// other tenants' VMs. With an owner's last disk go the booted snapshots of its templates.
func (d *Cache) Sweep(inUse []template.Snapshot, revoked string) error {
	for _, t := range inUse {
		for _, path := range []string{t.BaseDisk, t.TopDisk, t.ModulesDisk} {
			if filepath.Dir(path) == d.dir {
				use(path)
			}
		}
	}
	entries, err := os.ReadDir(d.dir)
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
		path := filepath.Join(d.dir, entry.Name())
		info, statErr := os.Stat(path)
		keep := statErr == nil && owner != revoked && time.Since(info.ModTime()) < diskRetention
		if hasDisks[owner] = hasDisks[owner] || keep; !keep {
			err = errors.Join(err, os.RemoveAll(path))
		}
	}
	for owner, has := range hasDisks {
		if !has {
			err = errors.Join(err, d.templates.Drop(owner))
		}
	}
	return err
}
