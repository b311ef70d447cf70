package builds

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

// LoadBase makes a template the lineage's head, and stores it first if the tenant has not yet. So a snapshot holds all that
// it needs, on any node and after any upgrade, and still costs only what its sandbox changed. With booted the head is the
// template's booted snapshot if the node still has that, which the result reports. Otherwise it is the read-only disks alone.
func LoadBase(ctx context.Context, lineage *snapshot.Lineage, t template.Snapshot, booted bool, progress func(string)) (bool, error) {
	if booted {
		if found, err := Load(ctx, lineage, baseID(t.ID)); found || err != nil {
			return found, err
		}
	}
	if _, err := storeDisks(ctx, lineage, t.Build(), progress); err != nil || !booted {
		return false, err
	}
	memory, disk, err := files.OpenSnapshot(t.Dir)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil // the node has pruned it
	} else if err != nil {
		return false, err
	}
	defer memory.Close()
	defer disk.Close()
	return true, storeBase(ctx, lineage, t.ID, map[string]*os.File{snapshot.Memory: memory, snapshot.Disk: disk})
}

// storeDisks makes the lineage's head a base with the build's disks, and returns the bytes that this added to the store.
// Among the shared builds no base loads, since anyone who can write to the store could have made it. So a shared build stores its disks anew.
func storeDisks(ctx context.Context, lineage *snapshot.Lineage, build template.Build, progress func(string)) (stored int64, err error) {
	id, name, path := build.RootID, snapshot.Root, build.Root
	if build.TopID != "" {
		id, name, path = build.RootID+" "+build.TopID, snapshot.Top, build.Top
	}
	if found, err := Load(ctx, lineage, baseID(id)); found || err != nil {
		return 0, err
	}
	if build.TopID != "" {
		if stored, err = storeDisks(ctx, lineage, template.Build{RootID: build.RootID, Root: build.Root}, progress); err != nil {
			return 0, err
		}
	} else {
		if path, err = (template.Snapshot{BaseDisk: path, ImageID: id}).RootDisk(); err != nil {
			return 0, err
		}
		progress("Storing the template's root disk, which is done once for the tenant")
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
			Runs: func(write func(int64, []byte) error) error { return files.Runs(ctx, file, write) }})
	}
	_, err := lineage.Save(ctx, snapshot.Info{ID: baseID(buildID), Kind: snapshot.Base, Time: time.Now()}, nil, changes...)
	return err
}

func baseID(buildID string) string {
	sum := sha256.Sum256([]byte(buildID))
	return snapshot.BaseID(hex.EncodeToString(sum[:16]))
}

// Load makes a snapshot the lineage's head. It counts a damaged snapshot as missing, since the VM has all that it held.
func Load(ctx context.Context, lineage *snapshot.Lineage, id string) (found bool, err error) {
	err = lineage.LoadVerified(ctx, id)
	if code := fault.CodeOf(err); code == fault.SnapshotNotFound || code == fault.SnapshotDamaged {
		return false, nil
	}
	return err == nil, err
}
