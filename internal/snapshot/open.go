package snapshot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/snapshot/layer"
	"github.com/yurt-sandbox/yurt/internal/sorted"
)

// Open returns a layer of the head, once all its packs are on this node. The caller closes it.
func (l *Lineage) Open(ctx context.Context, name string) (*layer.Reader, error) {
	content, found := l.head.layers[name]
	if !found {
		return nil, errDamaged(l.head.ID, fmt.Errorf("it has no %s", name))
	}
	return l.open(ctx, name, content, nil)
}

// OpenMemory is Open for a VMM that reads memory on demand. Of a large memory it fetches only
// the packs that a guest is likely to need first. The Backlog has the others.
func (l *Lineage) OpenMemory(ctx context.Context) (*layer.Reader, Backlog, error) {
	content, found := l.head.layers[Memory]
	if !found {
		return nil, Backlog{}, errDamaged(l.head.ID, errors.New("it has no memory"))
	}
	backlog := Backlog{Version: backlogVersion, Snapshot: l.head.ID, Packs: l.postpone(content)}
	if err := l.checkPresent(ctx, backlog.Packs); err != nil {
		return nil, Backlog{}, err
	}
	reader, err := l.open(ctx, Memory, content, backlog.Packs)
	return reader, backlog, err
}

const (
	// A resume prefetches this many packs' worth, since that takes no longer than a few dozen page faults that each wait for the store.
	prefetchPacks = 6
	// Of a large memory it prefetches this part.
	prefetchShare = 20
)

// postpone chooses the uncached packs that a resume does not wait for. A guest that wakes uses its kernel and its programs.
// Their pages are scattered, so their packs have many short extents, where the packs of bulk data have a few long ones.
func (l *Lineage) postpone(content layer.Layer) map[string]pack {
	extents := map[string]int{}
	for _, e := range content.Extents {
		extents[e.Frame.Pack]++
	}
	postponed, total := map[string]pack{}, int64(0)
	for name := range extents {
		if !l.cache.has(l.repo.objects, name) {
			postponed[name], total = l.head.packs[name], total+l.head.packs[name].Size
		}
	}
	budget := max(int64(prefetchPacks*l.packSize), total/prefetchShare)
	for _, name := range slices.SortedFunc(maps.Keys(postponed), func(a, b string) int { return cmp.Or(extents[b]-extents[a], cmp.Compare(a, b)) }) {
		if size := postponed[name].Size; size <= budget {
			budget -= size
			delete(postponed, name)
		}
	}
	return postponed
}

// checkPresent finds a lost pack while the sandbox is still paused, and its owner can choose another snapshot.
func (l *Lineage) checkPresent(ctx context.Context, packs map[string]pack) error {
	sizes, listed := map[string]int64{}, map[string]bool{}
	for name, want := range sorted.Map(packs) {
		if writer := writerOf(name); !listed[writer] {
			objects, err := l.repo.objects.list(ctx, packsFolder, writer)
			if err != nil {
				return err
			}
			for _, object := range objects {
				sizes[object.Key] = object.Size
			}
			listed[writer] = true
		}
		if sizes[name] != want.Size {
			return errDamaged(l.head.ID, fmt.Errorf("the store lacks all or part of %s%s%s", l.repo.objects.prefix, packsFolder, name))
		}
	}
	return nil
}

// open gives the postponed packs their keys, and no file.
func (l *Lineage) open(ctx context.Context, name string, content layer.Layer, postponed map[string]pack) (*layer.Reader, error) {
	reader := &layer.Reader{Name: fmt.Sprintf("the %s of snapshot %s", name, l.head.ID), Layer: content, Packs: map[string]layer.Pack{}}
	var adding sync.Mutex
	fetches, ctx := errgroup.WithContext(ctx)
	fetches.SetLimit(transfers)
	seen := map[string]bool{}
	for _, e := range content.Extents {
		pack := e.Frame.Pack
		if seen[pack] {
			continue
		}
		seen[pack] = true
		fetches.Go(func() (err error) {
			var opened layer.Pack
			if described, later := postponed[pack]; later {
				opened.Key, err = l.keyFor(ctx, l.head.ID, described.Key, packsFolder+pack)
			} else {
				opened, err = l.openPack(ctx, pack)
			}
			adding.Lock()
			defer adding.Unlock()
			reader.Packs[pack] = opened
			return err
		})
	}
	if err := fetches.Wait(); err != nil {
		_ = reader.Close()
		return nil, err
	}
	return reader, nil
}

func (l *Lineage) openPack(ctx context.Context, name string) (opened layer.Pack, err error) {
	described := l.head.packs[name]
	if opened.Key, err = l.keyFor(ctx, l.head.ID, described.Key, packsFolder+name); err == nil {
		opened.File, err = fetchPack(ctx, l.cache, l.repo.objects, l.head.ID, name, described)
	}
	return opened, err
}

// fetchPack opens one pack of the snapshot id, from the cache or else the store.
func fetchPack(ctx context.Context, cache *Cache, o *objects, id, name string, described pack) (*os.File, error) {
	file, err := cache.open(ctx, o, name, described)
	switch key := o.prefix + packsFolder + name; {
	case errors.Is(err, errMissing):
		return nil, errDamaged(id, fmt.Errorf("the store lacks %s", key))
	case errors.Is(err, layer.ErrDamaged):
		return nil, fault.Wrap(err, fault.SnapshotDamaged, "%v", errDamaged(id, fmt.Errorf("%s fails its integrity check", key)))
	}
	return file, err
}

// Explain turns the error of a layer's reader into one for the caller. A pack that went bad
// in the node's cache is dropped from it, so that the next try fetches the store's.
func (l *Lineage) Explain(err error) error {
	damage, isDamage := errors.AsType[*layer.DamageError](err)
	if !isDamage {
		return err
	}
	l.cache.Drop(l.repo.objects.tenant, damage.Pack)
	return fault.New(fault.SnapshotDamaged, "the node's copy of snapshot %s was damaged, and has been dropped; try again", l.head.ID)
}
