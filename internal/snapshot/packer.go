package snapshot

import (
	"context"
	"crypto/cipher"
	"crypto/sha256"
	"fmt"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/sync/errgroup"

	"github.com/yurt-sandbox/yurt/internal/snapshot/layer"
)

const (
	defaultPackSize = 8 << 20
	// memoryFrame is small because a page fault opens a whole frame.
	memoryFrame = 64 << 10
)

// packer turns one snapshot's changes into frames and packs, and uploads each pack as it fills.
type packer struct {
	lineage *Lineage
	ctx     context.Context
	cancel  context.CancelFunc
	uploads *errgroup.Group
	keyID   string
	prefix  string // starts the name of each pack

	compressor *zstd.Encoder
	written    map[string]pack
	clearBytes int64

	// The pack that is being filled.
	name  string
	aead  cipher.AEAD
	data  []byte
	clear int64
}

func (l *Lineage) newPacker(ctx context.Context, keyID string) *packer {
	p := &packer{lineage: l, keyID: keyID, prefix: packPrefix(l.writer, l.saves), compressor: layer.NewCompressor(), written: map[string]pack{}}
	ctx, p.cancel = context.WithCancel(ctx)
	p.uploads, p.ctx = errgroup.WithContext(ctx)
	p.uploads.SetLimit(transfers)
	return p
}

// apply stores a change, and returns the layer with it.
func (p *packer) apply(content layer.Layer, change Change) (layer.Layer, error) {
	frameSize := layer.MaxFrame
	if change.Layer == Memory {
		frameSize = memoryFrame
	}
	var extents []layer.Extent
	var end int64
	frame, pending := new(layer.Frame), make([]byte, 0, frameSize)
	place := func(length int, in *layer.Frame) {
		if last := len(extents) - 1; last >= 0 && extents[last].Frame == in && extents[last].End() == end {
			extents[last].Length += int64(length)
		} else {
			extents = append(extents, layer.Extent{Offset: end, Length: int64(length), Frame: in, Skip: int64(len(pending))})
		}
		end += int64(length)
	}
	flush := func() (err error) {
		if len(pending) > 0 {
			*frame, err = p.addFrame(pending)
			frame, pending = new(layer.Frame), pending[:0]
		}
		return err
	}
	err := change.Runs(func(offset int64, data []byte) error {
		if offset < end || offset+int64(len(data)) > content.Size {
			return fmt.Errorf("a run of %d bytes at %d is out of order, or past the end", len(data), offset)
		}
		end = offset
		for span, zero := range layer.Spans(data) {
			if zero {
				place(len(span), nil)
				continue
			}
			for len(span) > 0 {
				n := min(len(span), frameSize-len(pending))
				place(n, frame)
				pending, span = append(pending, span[:n]...), span[n:]
				if len(pending) == frameSize {
					if err := flush(); err != nil {
						return err
					}
				}
			}
		}
		return nil
	})
	if err == nil {
		err = flush()
	}
	return content.With(extents), err
}

func (p *packer) addFrame(clear []byte) (layer.Frame, error) {
	if p.ctx.Err() != nil {
		return layer.Frame{}, context.Cause(p.ctx)
	}
	if p.name == "" {
		p.name = fmt.Sprintf("%s%d", p.prefix, len(p.written))
		key, err := p.lineage.keys.derive(p.ctx, p.lineage.wrapper, p.keyID, packsFolder+p.name)
		if err != nil {
			return layer.Frame{}, err
		}
		if p.aead, err = layer.NewCipher(key); err != nil {
			return layer.Frame{}, err
		}
	}
	start := len(p.data)
	p.data = layer.AppendFrame(p.data, p.compressor, p.aead, clear)
	p.clear, p.clearBytes = p.clear+int64(len(clear)), p.clearBytes+int64(len(clear))
	frame := layer.Frame{Pack: p.name, Offset: int64(start), Sealed: len(p.data) - start, Clear: len(clear)}
	if len(p.data) >= p.lineage.packSize {
		p.upload()
	}
	return frame, nil
}

func (p *packer) upload() {
	name, data, sum := p.name, p.data, sha256.Sum256(p.data)
	p.written[name] = pack{Key: p.keyID, Size: int64(len(data)), Clear: p.clear, SHA256: sum[:]}
	p.name, p.data, p.clear = "", nil, 0
	p.uploads.Go(func() error {
		o := p.lineage.repo.objects
		if err := o.put(p.ctx, packsFolder+name, data); err != nil {
			return err
		}
		p.lineage.cache.add(o, name, data)
		return nil
	})
}

// finish returns the new packs, once the store has them all.
func (p *packer) finish() (map[string]pack, error) {
	if p.name != "" {
		p.upload()
	}
	return p.written, p.uploads.Wait()
}

// abandon stops the uploads that are still under way. The collector removes what they stored.
func (p *packer) abandon() {
	p.cancel()
	_ = p.uploads.Wait()
}
