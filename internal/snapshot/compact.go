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
	// smallPack is the size under which a pack costs more to list and open than to copy.
	smallPack = 64 << 10
)

// compact copies what is still used of mostly outdated packs into the new one. Without it, a sandbox
// that takes snapshots for days would depend on a little of every pack that it ever wrote. It adds at
// most half to what the snapshot stores anyway.
func (l *Lineage) compact(ctx context.Context, next *Manifest, packs *packer) error {
	if l.head == nil || next.Kind == Base {
		return nil
	}
	live := next.liveBytes()
	budget := max(minCompaction, packs.clearBytes/2)
	moving := map[string]bool{}
	for _, name := range slices.SortedFunc(maps.Keys(live), func(a, b string) int { return cmp.Or(cmp.Compare(live[a], live[b]), cmp.Compare(a, b)) }) {
		old, inherited := l.head.packs[name]
		// Tidying up is not worth a download.
		if inherited && live[name] <= budget && (live[name] < old.Clear/2 || old.Clear < smallPack) && l.cache.has(l.shelf, name) {
			moving[name], budget = true, budget-live[name]
		}
	}
	for name, content := range next.layers {
		moved := layer.Layer{Size: content.Size}
		for _, e := range content.Extents {
			if moving[e.Frame.Pack] {
				moved.Extents = append(moved.Extents, e)
			}
		}
		if len(moved.Extents) == 0 {
			continue
		}
		reader, err := l.open(ctx, name, moved)
		if err != nil {
			return err
		}
		next.layers[name], err = packs.apply(content, Change{Layer: name, Runs: runsOf(reader)})
		_ = reader.Close()
		if err != nil {
			return l.Explain(err)
		}
	}
	return nil
}

func runsOf(reader *layer.Reader) func(func(int64, []byte) error) error {
	return func(write func(int64, []byte) error) error {
		var buffer []byte
		for _, e := range reader.Layer.Extents {
			buffer = slices.Grow(buffer[:0], int(e.Length))[:e.Length]
			if _, err := reader.ReadAt(buffer, e.Offset); err != nil {
				return err
			}
			if err := write(e.Offset, buffer); err != nil {
				return err
			}
		}
		return nil
	}
}
