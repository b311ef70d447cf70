// Package layer reads and writes the large, sparse parts of a snapshot: memory and disks.
//
// A layer is a list of extents, each a piece of a frame. A frame is compressed and then
// sealed, and a pack is frames one after another. What no extent covers is zero.
package layer

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"encoding/binary"
	"errors"
	"iter"
	"sort"

	"github.com/klauspost/compress/zstd"
)

// Layer says where each byte of one file is stored. It is never changed once made.
type Layer struct {
	Size int64
	// Extents are in order, and do not overlap.
	Extents []Extent
}

// Extent places Length bytes, from Skip bytes into Frame, at Offset. With no Frame it is a run of zeros.
type Extent struct {
	Offset, Length int64
	Frame          *Frame
	Skip           int64
}

// End is the offset just past the extent.
func (e Extent) End() int64 { return e.Offset + e.Length }

// clip returns the part of e between two offsets, whose Length is not positive if there is none.
func (e Extent) clip(from, to int64) Extent {
	from, to = max(from, e.Offset), min(to, e.End())
	return Extent{Offset: from, Length: to - from, Frame: e.Frame, Skip: e.Skip + from - e.Offset}
}

// Search returns the index of the extent that has the byte at offset, or else of the next one. That may be len(l.Extents).
func (l Layer) Search(offset int64) int {
	return sort.Search(len(l.Extents), func(i int) bool { return l.Extents[i].End() > offset })
}

// With returns the layer with changes laid over it. They are in order, and do not overlap.
func (l Layer) With(changes []Extent) Layer {
	merged := make([]Extent, 0, len(l.Extents)+len(changes))
	old, covered := l.Extents, int64(0)
	keepUpTo := func(limit int64) {
		for ; len(old) > 0; old = old[1:] {
			if kept := old[0].clip(covered, limit); kept.Length > 0 {
				merged = append(merged, kept)
			}
			if old[0].End() > limit {
				return
			}
		}
	}
	for _, change := range changes {
		keepUpTo(change.Offset)
		if change.Frame != nil {
			merged = append(merged, change)
		}
		covered = change.End()
	}
	keepUpTo(l.Size)
	return Layer{Size: l.Size, Extents: merged}
}

var zeroPage [PageSize]byte

// Spans cuts data at page boundaries into its longest stretches, each either all zero pages or none.
func Spans(data []byte) iter.Seq2[[]byte, bool] {
	isZero := func(at int) bool {
		page := data[at:min(at+PageSize, len(data))]
		return bytes.Equal(page, zeroPage[:len(page)])
	}
	return func(yield func(span []byte, zero bool) bool) {
		for start := 0; start < len(data); {
			zero, end := isZero(start), start+PageSize
			for end < len(data) && isZero(end) == zero {
				end += PageSize
			}
			if !yield(data[start:min(end, len(data))], zero) {
				return
			}
			start = end
		}
	}
}

var errMalformed = errors.New("the layer's map is malformed")

// MarshalBinary writes unsigned varints: the size; the packs' names; the frames; the extents.
func (l Layer) MarshalBinary() ([]byte, error) {
	var packs, frames, extents []byte
	put := func(to *[]byte, numbers ...int64) {
		for _, n := range numbers {
			*to = binary.AppendUvarint(*to, uint64(n))
		}
	}
	packIndex, frameIndex, end := map[string]int64{}, map[*Frame]int64{}, int64(0)
	for _, e := range l.Extents {
		f := e.Frame
		if _, known := packIndex[f.Pack]; !known {
			packIndex[f.Pack] = int64(len(packIndex))
			put(&packs, int64(len(f.Pack)))
			packs = append(packs, f.Pack...)
		}
		if _, known := frameIndex[f]; !known {
			frameIndex[f] = int64(len(frameIndex))
			put(&frames, packIndex[f.Pack], f.Offset, int64(f.Sealed), int64(f.Clear))
		}
		put(&extents, e.Offset-end, e.Length, frameIndex[f], e.Skip)
		end = e.End()
	}
	var out []byte
	put(&out, l.Size, int64(len(packIndex)))
	out = append(out, packs...)
	put(&out, int64(len(frameIndex)))
	out = append(out, frames...)
	put(&out, int64(len(l.Extents)))
	return append(out, extents...), nil
}

// UnmarshalBinary accepts only a layer whose extents all lie within it and within their frames.
func (l *Layer) UnmarshalBinary(data []byte) error {
	d := decoder{rest: data}
	size := d.upTo(1 << 60)
	packs := make([]string, d.count())
	for i := range packs {
		length := d.count()
		packs[i], d.rest = string(d.rest[:length]), d.rest[length:]
	}
	frames := make([]Frame, d.count())
	for i := range frames {
		pack := d.upTo(int64(len(packs)) - 1)
		if d.failed {
			return errMalformed
		}
		frames[i] = Frame{Pack: packs[pack], Offset: d.upTo(1 << 40), Sealed: int(d.upTo(2 * MaxFrame)), Clear: int(d.upTo(MaxFrame))}
	}
	extents, end := make([]Extent, d.count()), int64(0)
	for i := range extents {
		offset := end + d.upTo(size-end)
		length, frame := d.upTo(size-offset), d.upTo(int64(len(frames))-1)
		if d.failed || length == 0 {
			return errMalformed
		}
		extents[i] = Extent{Offset: offset, Length: length, Frame: &frames[frame], Skip: d.upTo(int64(frames[frame].Clear) - length)}
		end = extents[i].End()
	}
	if d.failed || len(d.rest) > 0 {
		return errMalformed
	}
	*l = Layer{Size: size, Extents: extents}
	return nil
}

type decoder struct {
	rest   []byte
	failed bool
}

// upTo reads a number, or fails and gives zero if it is missing or above limit.
func (d *decoder) upTo(limit int64) int64 {
	n, length := binary.Uvarint(d.rest)
	if length <= 0 || limit < 0 || n > uint64(limit) {
		d.failed = true
		return 0
	}
	d.rest = d.rest[length:]
	return int64(n)
}

// count reads the number of some things that each take at least a byte of what follows.
func (d *decoder) count() int64 {
	n := d.upTo(int64(len(d.rest)))
	if n > int64(len(d.rest)) {
		d.failed = true
		return 0
	}
	return n
}

const (
	// PageSize is the unit in which changes are found and zeros are left out.
	PageSize = 4096
	// MaxFrame bounds a frame's clear content.
	MaxFrame = 1 << 20
)

// ErrDamaged means that stored bytes are not the ones that were written.
var ErrDamaged = errors.New("the data fails its integrity check")

// Frame locates one frame. Its nonce is its offset, which is unique under its pack's own key.
type Frame struct {
	Pack   string `json:"pack"`
	Offset int64  `json:"offset"`
	Sealed int    `json:"sealed"` // bytes in the pack
	Clear  int    `json:"clear"`  // bytes once opened
}

// NewCompressor returns one for a single goroutine. The seal makes a checksum needless.
//
// zstd's encoders and decoders contain channels, and a channel that is made under testing/synctest may not be used
// outside its bubble. So each save makes its own encoder and each Reader its own decoder, and none is global.
func NewCompressor() *zstd.Encoder {
	compressor, _ := zstd.NewWriter(nil, // it fails only for invalid options
		zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderCRC(false), zstd.WithWindowSize(MaxFrame), zstd.WithEncoderConcurrency(1))
	return compressor
}

// NewCipher returns AES-256-GCM under one pack's key.
func NewCipher(key []byte) (cipher.AEAD, error) {
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCM(block)
}

func nonce(offset int64) []byte {
	return binary.BigEndian.AppendUint64(make([]byte, 4, 12), uint64(offset))
}

// AppendFrame adds clear to the end of a pack.
func AppendFrame(pack []byte, compressor *zstd.Encoder, aead cipher.AEAD, clear []byte) []byte {
	start := len(pack)
	pack = compressor.EncodeAll(clear, pack)
	return aead.Seal(pack[:start], nonce(int64(start)), pack[start:], nil)
}

// open checks and expands a frame into the start of buffer. It overwrites sealed.
func (f Frame) open(decompressor *zstd.Decoder, aead cipher.AEAD, sealed, buffer []byte) ([]byte, error) {
	compressed, err := aead.Open(sealed[:0], nonce(f.Offset), sealed, nil)
	if err != nil {
		return nil, ErrDamaged
	}
	clear, err := decompressor.DecodeAll(compressed, buffer[:0])
	if err != nil || len(clear) != f.Clear {
		return nil, ErrDamaged
	}
	return clear, nil
}
