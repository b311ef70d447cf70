package snapshot

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"time"

	"github.com/yurt-sandbox/yurt/internal/snapshot/layer"
)

// Change is how one layer differs from the head's.
type Change struct {
	Layer string
	Size  int64
	// Whole discards the head's content. Otherwise what Runs leaves out stays as it was.
	Whole bool
	// Runs gives the new bytes in order. It may reuse data once write has returned.
	Runs func(write func(offset int64, data []byte) error) error
}

// Save stores a snapshot that differs from the head by changes, and makes it the head. The caller
// gives Kind, Time, Kept and Machine, and an ID only for a Base or a Template. After an error the head is as it
// was. The snapshot exists whole or not at all, because its manifest is written last.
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
	m.digest, l.head = digestOf(sealed), m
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
