package snapshot

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/yurt-sandbox/yurt/internal/snapshot/layer"
	"github.com/yurt-sandbox/yurt/internal/sorted"
)

// Change is how one layer differs from the head's.
type Change struct {
	Layer string
	Size  int64
	// Whole discards the head's content. Otherwise what Runs leaves out stays as it was.
	Whole bool
	// Zeroed are extents with no frame, in order. They are laid over the head's content before Runs.
	Zeroed []layer.Extent
	// Runs gives the new bytes in order. It may reuse data once write has returned.
	Runs Runs
}

// Runs gives write some parts of a layer, in order.
type Runs = func(write func(offset int64, data []byte) error) error

// Save stores a snapshot that differs from the head by changes, and makes it the head. The caller
// gives Kind, Time, Kept and Machine, and an ID only for a Base or a Template. After an error the head is as it
// was. The snapshot exists whole or not at all, because its manifest is written last.
//
// A DiskOnly snapshot does not become the head, since its VM may run on, and then needs the head's memory to build on.
func (l *Lineage) Save(ctx context.Context, info Info, extra json.RawMessage, changes ...Change) (*Manifest, error) {
	next := &Manifest{Info: info, Extra: extra, packs: map[string]pack{}, layers: map[string]layer.Layer{}}
	parent := cmp.Or(l.head, &Manifest{})
	maps.Copy(next.layers, parent.layers)
	next.Time = next.Time.UTC().Truncate(time.Millisecond)
	if info.Kind != Base && info.Kind != Template {
		next.ID, next.Sandbox = l.sandbox+"-"+random(8), l.sandbox
		if ofSandbox(parent.ID) {
			next.Parent = parent.ID
		}
	}
	if !ValidID(next.ID) || (SandboxOf(next.ID) == baseOwner) != (info.Kind == Base) || IsBuild(next.ID) != (info.Kind == Template) {
		return nil, fmt.Errorf("%q is no snapshot id", next.ID)
	}
	keyID, err := l.keys.currentID(ctx, l.wrapper)
	if err != nil {
		return nil, err
	}
	l.saves++
	if err := l.holdOn(ctx, parent, next.ID); err != nil {
		return nil, err
	}
	packs := l.newPacker(ctx, keyID)
	defer packs.abandon()

	for _, change := range changes {
		content := next.layers[change.Layer]
		if change.Whole || content.Size == 0 {
			content = layer.Layer{Size: change.Size}
		} else if content.Size != change.Size {
			return nil, fmt.Errorf("the %s has %d bytes, and had %d", change.Layer, change.Size, content.Size)
		}
		if content = content.With(change.Zeroed); change.Layer == Memory {
			change.Runs = l.changedPages(ctx, content, change.Runs)
		}
		if next.layers[change.Layer], err = packs.apply(content, change); err != nil {
			return nil, fmt.Errorf("save the %s: %w", change.Layer, err)
		}
	}
	if err := l.compact(ctx, next, packs); err != nil {
		return nil, err
	}
	written, err := packs.finish()
	if err != nil {
		return nil, err
	}
	for _, p := range written {
		next.Stored += p.Size
	}
	for name := range next.liveBytes() {
		if p, isNew := written[name]; isNew {
			next.packs[name] = p
		} else {
			next.packs[name] = parent.packs[name]
		}
	}
	if err := l.publish(ctx, next, packs); err != nil {
		return nil, err
	}
	if !info.DiskOnly {
		l.head = next
	}
	return next, nil
}

// publish leaves the hold as it is: the new head's packs are its parent's, or have the prefix that it names.
func (l *Lineage) publish(ctx context.Context, m *Manifest, packs *packer) error {
	object := manifestsFolder + m.ID
	if !ofSandbox(m.ID) {
		object += "." + random(8)
	}
	key, err := l.keys.derive(ctx, l.wrapper, packs.keyID, object)
	if err != nil {
		return err
	}
	sealed, err := m.seal(packs.compressor, packs.keyID, key)
	if err != nil {
		return err
	}
	if err := l.repo.objects.put(ctx, object, sealed); err != nil {
		return err
	}
	m.digest = digestOf(sealed)
	return nil
}

// BaseID names the base whose content a digest, in lower-case hex, identifies.
func BaseID(digest string) string { return baseOwner + "-" + digest }

// liveBytes is how much of each pack the snapshot uses.
func (m *Manifest) liveBytes() map[string]int64 {
	live := map[string]int64{}
	for _, content := range m.layers {
		for _, e := range content.Extents {
			live[e.Frame.Pack] += e.Length
		}
	}
	return live
}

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
	for name, content := range sorted.Map(next.layers) {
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
	reader, err := l.open(ctx, name, content, nil)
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
	for offset, data := range sorted.Map(p) {
		if err := write(offset, data); err != nil {
			return err
		}
	}
	return nil
}
