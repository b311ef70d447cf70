// Package builds puts templates' disks in the snapshot store, and brings them back to a node.
package builds

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"time"

	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/node/disks"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/template"
	"github.com/yurt-sandbox/yurt/internal/vmm/files"
)

const (
	version = 1
	// versionWithSystemd keeps a build from the nodes that would start it without its services.
	versionWithSystemd = 2
)

// stored is the Extra of a build's manifest.
type stored struct {
	Version int `json:"version"`
	disks.IDs
	Settings guest.Settings `json:"settings"`
	// Egress is the policy of the start and ready commands.
	Egress policy.Policy `json:"egress,omitzero"`
}

func storedIn(m *snapshot.Manifest) (stored, error) {
	var build stored
	if err := json.Unmarshal(m.Extra, &build); err != nil || build.Version < version || build.Version > versionWithSystemd {
		return build, fault.New(fault.Unsupported, "build %s is of version %d, and this node reads up to version %d; upgrade its plugin", m.ID, build.Version, versionWithSystemd)
	}
	return build, nil
}

// Put stores a build under id, and returns the bytes that this added to the store.
func Put(ctx context.Context, lineage *snapshot.Lineage, id string, build template.Build, progress func(string)) (added int64, err error) {
	version := version
	if build.Settings.Systemd {
		version = versionWithSystemd
	}
	extra, err := json.Marshal(stored{Version: version, IDs: disks.IDs{ImageID: build.RootID, TopID: build.TopID}, Settings: build.Settings, Egress: build.Network.Policy})
	if err != nil {
		return 0, err
	}
	if added, err = storeDisks(ctx, lineage, build, progress); err != nil {
		return 0, err
	}
	_, err = lineage.Save(ctx, snapshot.Info{ID: id, Kind: snapshot.Template, Time: time.Now(), Kept: true}, extra)
	return added, err
}

// Fetch brings a build's disks into the cache, as the owner's.
func Fetch(ctx context.Context, lineage *snapshot.Lineage, which snapshot.Located, cache *disks.Cache, owner string) (template.Build, error) {
	manifest, err := lineage.LoadBuild(ctx, which)
	if err != nil {
		return template.Build{}, err
	}
	found, err := storedIn(manifest)
	if err != nil {
		return template.Build{}, err
	}
	build, err := cache.Fetch(ctx, lineage, owner, found.IDs)
	build.Settings, build.Network.Policy = found.Settings, found.Egress
	return build, err
}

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
	layers := map[string]*os.File{snapshot.Memory: memory, snapshot.Disk: disk}
	if t.ModulesDisk != "" {
		if layers[snapshot.Modules], err = os.Open(t.ModulesDisk); err != nil {
			return false, err
		}
		defer layers[snapshot.Modules].Close()
	}
	return true, storeBase(ctx, lineage, t.ID, layers)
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
		change, err := Whole(ctx, name, file)
		if err != nil {
			return err
		}
		changes = append(changes, change)
	}
	_, err := lineage.Save(ctx, snapshot.Info{ID: baseID(buildID), Kind: snapshot.Base, Time: time.Now()}, nil, changes...)
	return err
}

// Whole is the change that gives a layer the content of a file.
func Whole(ctx context.Context, layer string, file *os.File) (snapshot.Change, error) {
	info, err := file.Stat()
	if err != nil {
		return snapshot.Change{}, err
	}
	runs := func(write func(int64, []byte) error) error { return files.Runs(ctx, file, write) }
	return snapshot.Change{Layer: layer, Size: info.Size(), Whole: true, Runs: runs}, nil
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
