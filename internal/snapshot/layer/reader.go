package layer

import (
	"context"
	"crypto/cipher"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/sync/errgroup"
)

// Pack is an open pack and its own key, which opens nothing else. File is nil if the node has yet to fetch the pack.
type Pack struct {
	File *os.File
	Key  []byte
}

// Reader gives a layer's bytes, checking each frame as it is read. It is safe for concurrent use.
type Reader struct {
	// Name says whose layer this is, in errors.
	Name  string
	Layer Layer
	// Packs holds every pack that the layer names. The Reader closes them.
	Packs map[string]Pack

	ciphers sync.Map // pack name to cipher.AEAD
	decoder atomic.Pointer[zstd.Decoder]
}

func (r *Reader) decompressor() *zstd.Decoder {
	if r.decoder.Load() == nil {
		made, _ := zstd.NewReader(nil, zstd.WithDecodeAllCapLimit(true), zstd.WithDecoderConcurrency(0)) // it fails only for invalid options
		r.decoder.CompareAndSwap(nil, made)
	}
	return r.decoder.Load()
}

// Buffer is room for one frame, sealed and clear. It grows as needed.
type Buffer struct{ sealed, clear []byte }

func (r *Reader) Size() int64 { return r.Layer.Size }

func (r *Reader) Close() (err error) {
	for _, pack := range r.Packs {
		if pack.File != nil {
			err = errors.Join(err, pack.File.Close())
		}
	}
	return err
}

func (r *Reader) ReadAt(p []byte, offset int64) (int, error) {
	if offset < 0 || offset >= r.Layer.Size {
		return 0, io.EOF
	}
	wanted := p[:min(int64(len(p)), r.Layer.Size-offset)]
	clear(wanted)

	var b Buffer
	var opened *Frame
	var content []byte
	end := offset + int64(len(wanted))
	for _, e := range r.Layer.Extents[r.Layer.Search(offset):] {
		if e.Offset >= end {
			break
		}
		if e.Frame != opened {
			var err error
			if content, err = r.ReadFrame(e.Frame, r.Packs[e.Frame.Pack].File, &b); err != nil {
				return 0, err
			}
			opened = e.Frame
		}
		e = e.clip(offset, end)
		copy(wanted[e.Offset-offset:], content[e.Skip:e.Skip+e.Length])
	}
	if len(wanted) < len(p) {
		return len(wanted), io.EOF
	}
	return len(wanted), nil
}

// CopyTo writes each extent to w in one call, opening each frame once, on all processors.
func (r *Reader) CopyTo(ctx context.Context, w io.WriterAt) error {
	var frames []*Frame
	users := map[*Frame][]Extent{}
	for _, e := range r.Layer.Extents {
		if users[e.Frame] == nil {
			frames = append(frames, e.Frame)
		}
		users[e.Frame] = append(users[e.Frame], e)
	}
	var next atomic.Int64
	workers, ctx := errgroup.WithContext(ctx)
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() error {
			var b Buffer
			for i := next.Add(1) - 1; i < int64(len(frames)) && ctx.Err() == nil; i = next.Add(1) - 1 {
				content, err := r.ReadFrame(frames[i], r.Packs[frames[i].Pack].File, &b)
				if err != nil {
					return err
				}
				for _, e := range users[frames[i]] {
					if _, err := w.WriteAt(content[e.Skip:e.Skip+e.Length], e.Offset); err != nil {
						return err
					}
				}
			}
			return ctx.Err()
		})
	}
	return workers.Wait()
}

// DamageError names the pack in which a frame failed its check.
type DamageError struct{ Layer, Pack string }

func (e *DamageError) Error() string {
	return fmt.Sprintf("%s: pack %s: %v", e.Layer, e.Pack, ErrDamaged)
}
func (e *DamageError) Unwrap() error { return ErrDamaged }

// ReadFrame reads a frame from the bytes of its pack, and checks it. The content lasts until b is used again.
func (r *Reader) ReadFrame(f *Frame, pack io.ReaderAt, b *Buffer) ([]byte, error) {
	damaged := func() error { return &DamageError{Layer: r.Name, Pack: f.Pack} }
	aead, err := r.cipher(f.Pack)
	if err != nil {
		return nil, damaged()
	}
	// With a page to spare, the decompressor takes its fast path.
	b.sealed, b.clear = slices.Grow(b.sealed[:0], f.Sealed), slices.Grow(b.clear[:0], f.Clear+PageSize)
	sealed := b.sealed[:f.Sealed]
	if _, err := pack.ReadAt(sealed, f.Offset); errors.Is(err, io.EOF) {
		return nil, damaged()
	} else if err != nil {
		return nil, fmt.Errorf("%s: %w", r.Name, err)
	}
	content, err := f.open(r.decompressor(), aead, sealed, b.clear)
	if err != nil {
		return nil, damaged()
	}
	return content, nil
}

func (r *Reader) cipher(pack string) (cipher.AEAD, error) {
	if known, ok := r.ciphers.Load(pack); ok {
		return known.(cipher.AEAD), nil
	}
	aead, err := NewCipher(r.Packs[pack].Key)
	if err == nil {
		r.ciphers.Store(pack, aead)
	}
	return aead, err
}
