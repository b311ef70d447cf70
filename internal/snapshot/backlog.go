package snapshot

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
)

const backlogVersion = 1

// Backlog lists the packs of a snapshot's memory that a VM has started without. It has no key, so a node may store it.
// The packs stay in the store for as long as the snapshot is the head of the VM's Lineage.
type Backlog struct {
	Version  int             `json:"version"`
	Snapshot string          `json:"snapshot"`
	Packs    map[string]pack `json:"packs"`
}

// Fetcher reads the packs of a Backlog, and no others. It is safe for concurrent use.
type Fetcher struct {
	objects *objects
	cache   *Cache
	backlog Backlog
}

func (r *Repository) Fetcher(cache *Cache, backlog Backlog) (*Fetcher, error) {
	if backlog.Version != backlogVersion {
		return nil, fmt.Errorf("the list of packs to fetch has version %d, and this node reads version %d; upgrade its plugin", backlog.Version, backlogVersion)
	}
	return &Fetcher{r.objects, cache, backlog}, nil
}

func (f *Fetcher) Packs() []string { return slices.Sorted(maps.Keys(f.backlog.Packs)) }

// Open returns a whole pack. If that fails its check, the error is layer.ErrDamaged.
func (f *Fetcher) Open(ctx context.Context, name string) (*os.File, error) {
	described, listed := f.backlog.Packs[name]
	if !listed {
		return nil, fmt.Errorf("pack %.80q is not in the backlog", name)
	}
	return fetchPack(ctx, f.cache, f.objects, f.backlog.Snapshot, name, described)
}

// Range returns a part of a pack. Only the seals of its frames can tell whether that is whole.
func (f *Fetcher) Range(ctx context.Context, name string, offset, length int64) ([]byte, error) {
	if offset < 0 || length <= 0 || length > f.backlog.Packs[name].Size-offset {
		return nil, fmt.Errorf("the backlog has no %d bytes at %d of pack %.80q", length, offset, name)
	}
	key := f.objects.prefix + packsFolder + name
	data, err := f.objects.bucket.GetRange(ctx, key, offset, length)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errDamaged(f.backlog.Snapshot, fmt.Errorf("the store lacks %s", key))
	}
	return data, errStore(err)
}
