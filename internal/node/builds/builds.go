// Package builds puts templates' disks in the snapshot store, and brings them back to a node.
package builds

import (
	"context"
	"encoding/json"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/node/disks"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/template"
)

const version = 1

// stored is the Extra of a build's manifest.
type stored struct {
	Version int `json:"version"`
	disks.IDs
	Settings guest.Settings `json:"settings"`
}

func storedIn(m *snapshot.Manifest) (stored, error) {
	var build stored
	if err := json.Unmarshal(m.Extra, &build); err != nil || build.Version != version {
		return build, fault.New(fault.Unsupported, "build %s is of version %d, and this node reads version %d; upgrade its plugin", m.ID, build.Version, version)
	}
	return build, nil
}

// Put stores a build under id, and returns the bytes that this added to the store.
func Put(ctx context.Context, lineage *snapshot.Lineage, id string, build template.Build, progress func(string)) (added int64, err error) {
	extra, err := json.Marshal(stored{Version: version, IDs: disks.IDs{ImageID: build.RootID, TopID: build.TopID}, Settings: build.Settings})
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
	build.Settings = found.Settings
	return build, err
}
