package snapshot

import (
	"bytes"
	"context"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/yurt-sandbox/yurt/internal/snapshot/layer"
)

// openFrames is how many frames a comparison keeps decrypted. Pages come in order, so it needs about one for each earlier snapshot.
const openFrames = 64

// changedPages leaves out of runs the pages that the head's memory already has. KVM counts a page as dirty once the
// guest could write to it, so after a resume all that the guest has read is dirty too.
func (l *Lineage) changedPages(ctx context.Context, head layer.Layer, runs Runs) Runs {
	if len(head.Extents) == 0 {
		return runs
	}
	return func(write func(int64, []byte) error) error {
		old := &cachedPages{lineage: l, reader: &layer.Reader{Layer: head, Packs: map[string]layer.Pack{}}}
		old.frames, _ = simplelru.NewLRU[*layer.Frame, []byte](openFrames, nil) // it fails only for a size under 1
		defer old.reader.Close()
		return runs(func(offset int64, data []byte) error {
			start := 0 // of the changed pages that are not yet written
			for at := 0; at+layer.PageSize <= len(data); at += layer.PageSize {
				if !bytes.Equal(old.page(ctx, offset+int64(at)), data[at:at+layer.PageSize]) {
					continue
				}
				if start < at {
					if err := write(offset+int64(start), data[start:at]); err != nil {
						return err
					}
				}
				start = at + layer.PageSize
			}
			if start == len(data) {
				return nil
			}
			return write(offset+int64(start), data[start:])
		})
	}
}

// cachedPages reads the head's pages from the node's cache alone. To store a page again costs less than to download it.
type cachedPages struct {
	lineage *Lineage
	reader  *layer.Reader
	frames  *simplelru.LRU[*layer.Frame, []byte]
}

// page returns nil for a page that is not stored or cannot be read.
func (c *cachedPages) page(ctx context.Context, offset int64) []byte {
	extents, i := c.reader.Layer.Extents, c.reader.Layer.Search(offset)
	if i == len(extents) || offset < extents[i].Offset || offset+layer.PageSize > extents[i].End() {
		return nil
	}
	e := extents[i]
	content, known := c.frames.Get(e.Frame)
	if !known {
		content = c.frame(ctx, e.Frame)
		c.frames.Add(e.Frame, content)
	}
	if content == nil {
		return nil
	}
	return content[e.Skip+offset-e.Offset:][:layer.PageSize]
}

func (c *cachedPages) frame(ctx context.Context, f *layer.Frame) []byte {
	l := c.lineage
	pack, tried := c.reader.Packs[f.Pack]
	if !tried && l.cache.has(l.repo.objects, f.Pack) {
		pack, _ = l.openPack(ctx, f.Pack)
	}
	if c.reader.Packs[f.Pack] = pack; pack.File == nil {
		return nil
	}
	content, err := c.reader.ReadFrame(f, pack.File, new(layer.Buffer))
	_ = l.Explain(err) // which drops a damaged pack from the cache
	return content
}
