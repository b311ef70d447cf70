package sandbox

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io/fs"
	"os"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/template"
	"github.com/yurt-sandbox/yurt/internal/vmm/files"
)

// noBaseline is a name that no VM has committed, so a capture since it is whole.
const noBaseline = "none"

func (s *Sandbox) newLineage(keys *snapshot.Keyring) *snapshot.Lineage {
	return keys.Lineage(s.timeline.key, s.host.cache, s.id, s.vm)
}

// findHead gives the timeline a lineage, and names the VM's baseline that has the content of its head.
// The caller has the timeline's turn.
func (s *Sandbox) findHead(ctx context.Context, keys *snapshot.Keyring) (since string, err error) {
	t, r := s.timeline, s.current()
	if t.lineage != nil {
		return r.Baseline, nil
	}
	lineage, found := s.newLineage(keys), false
	if r.Head != "" {
		found, err = load(ctx, lineage, r.Head)
	}
	if err == nil && !found {
		found, err = s.findBase(ctx, lineage, r)
	}
	if err == nil && !found {
		r.Baseline = noBaseline
		err = s.update(func(r *record) { r.Baseline = noBaseline })
	}
	if err == nil {
		t.lineage = lineage
	}
	return r.Baseline, err
}

// findBase makes the template the lineage's head, and stores it if the tenant has not yet. So a snapshot holds all
// that it needs, on any node and after any upgrade, and still costs only what its sandbox changed.
// It reports whether the head is what the VM started from. If not, it is the read-only disks alone.
func (s *Sandbox) findBase(ctx context.Context, lineage *snapshot.Lineage, r record) (bool, error) {
	storing := s.timeline.tenant.storingBase
	if err := storing.Acquire(ctx, 1); err != nil {
		return false, err
	}
	defer storing.Release(1)
	fromTemplate := r.Head == ""
	if fromTemplate {
		if found, err := load(ctx, lineage, baseID(r.Template.ID)); found || err != nil {
			return found, err
		}
	}
	_, err := s.storeDisks(ctx, lineage, r.Template.Build())
	if err != nil || !fromTemplate {
		return false, err
	}
	memory, disk, err := files.OpenSnapshot(r.Template.Dir)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil // the node has pruned it
	} else if err != nil {
		return false, err
	}
	defer memory.Close()
	defer disk.Close()
	return true, storeBase(ctx, lineage, r.Template.ID, map[string]*os.File{snapshot.Memory: memory, snapshot.Disk: disk})
}

// storeDisks makes the lineage's head a base with the build's disks, and returns the bytes that this added to the store.
// On the shared shelf no base loads, since anyone who can write to the store could have made it. So a shared build stores its disks anew.
func (s *Sandbox) storeDisks(ctx context.Context, lineage *snapshot.Lineage, build template.Build) (stored int64, err error) {
	id, name, path := build.RootID, snapshot.Root, build.Root
	if build.TopID != "" {
		id, name, path = build.RootID+" "+build.TopID, snapshot.Top, build.Top
	}
	if found, err := load(ctx, lineage, baseID(id)); found || err != nil {
		return 0, err
	}
	if build.TopID != "" {
		if stored, err = s.storeDisks(ctx, lineage, template.Build{RootID: build.RootID, Root: build.Root}); err != nil {
			return 0, err
		}
	} else {
		if path, err = (template.Snapshot{BaseDisk: path, ImageID: id}).RootDisk(); err != nil {
			return 0, err
		}
		s.event("Storing the template's root disk, which is done once for the tenant")
	}
	file, err := os.Open(path)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	if err := storeBase(ctx, lineage, id, map[string]*os.File{name: file}); err != nil {
		return 0, err
	}
	return stored + lineage.Head().Stored, nil
}

func storeBase(ctx context.Context, lineage *snapshot.Lineage, buildID string, layers map[string]*os.File) error {
	var changes []snapshot.Change
	for name, file := range layers {
		info, err := file.Stat()
		if err != nil {
			return err
		}
		changes = append(changes, snapshot.Change{Layer: name, Size: info.Size(), Whole: true,
			Runs: func(write writeAt) error { return files.Runs(ctx, file, write) }})
	}
	_, err := lineage.Save(ctx, snapshot.Info{ID: baseID(buildID), Kind: snapshot.Base, Time: time.Now()}, nil, changes...)
	return err
}

func baseID(buildID string) string {
	sum := sha256.Sum256([]byte(buildID))
	return snapshot.BaseID(hex.EncodeToString(sum[:16]))
}

// load counts a damaged snapshot as missing, since the VM has all that it held.
func load(ctx context.Context, lineage *snapshot.Lineage, id string) (found bool, err error) {
	err = lineage.LoadVerified(ctx, id)
	if code := fault.CodeOf(err); code == fault.SnapshotNotFound || code == fault.SnapshotDamaged {
		return false, nil
	}
	return err == nil, err
}
