package snapshot

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/yurt-sandbox/yurt/internal/snapshot/layer"
)

const (
	// minCompaction lets an idle sandbox tidy up too.
	minCompaction = 512 << 10
	// maxCompaction bounds what is held in memory.
	maxCompaction = 32 << 20
	// smallPack is the size under which a pack costs more to list and open than to copy.
	smallPack = 64 << 10
)

// compact copies what is still used of mostly outdated packs into the new one. Without it, a sandbox
// that takes snapshots for days would depend on a little of every pack that it ever wrote. It adds at
// most half to what the snapshot stores anyway, or minCompaction.
func (l *Lineage) compact(ctx context.Context, next *Manifest, packs *packer) error {
	if l.head == nil || next.Kind == Base {
		return nil
	}
	live := next.liveBytes()
	budget := min(max(minCompaction, packs.clearBytes/2), maxCompaction)
	moving := map[string]bool{}
	for _, name := range slices.SortedFunc(maps.Keys(live), func(a, b string) int { return cmp.Or(cmp.Compare(live[a], live[b]), cmp.Compare(a, b)) }) {
		old, inherited := l.head.packs[name]
		// Tidying up is not worth a download.
		if inherited && live[name] <= budget && (live[name] < old.Clear/2 || old.Clear < smallPack) && l.cache.has(l.repo.objects, name) {
			moving[name], budget = true, budget-live[name]
		}
	}
	for name, content := range sorted(next.layers) {
		moved := layer.Layer{Size: content.Size}
		for _, e := range content.Extents {
			if moving[e.Frame.Pack] {
				moved.Extents = append(moved.Extents, e)
			}
		}
		if len(moved.Extents) == 0 {
			continue
		}
		pieces, err := l.gather(ctx, name, moved)
		if err != nil {
			_ = l.Explain(err) // Tidying up is not worth a failed pause either. The store's copy still serves.
			continue
		}
		if next.layers[name], err = packs.apply(content, Change{Layer: name, Runs: pieces.runs}); err != nil {
			return err
		}
	}
	return nil
}

// gather reads extents into memory, opening each frame once.
func (l *Lineage) gather(ctx context.Context, name string, content layer.Layer) (pieces, error) {
	reader, err := l.open(ctx, name, content)
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	gathered := pieces{}
	for _, e := range content.Extents {
		gathered[e.Offset] = make([]byte, e.Length)
	}
	return gathered, reader.CopyTo(ctx, gathered)
}

// pieces holds the bytes of extents, by offset.
type pieces map[int64][]byte

// WriteAt takes one whole extent.
func (p pieces) WriteAt(data []byte, offset int64) (int, error) { return copy(p[offset], data), nil }

func (p pieces) runs(write func(int64, []byte) error) error {
	for _, offset := range slices.Sorted(maps.Keys(p)) {
		if err := write(offset, p[offset]); err != nil {
			return err
		}
	}
	return nil
}
