package layer

import (
	"encoding/binary"
	"errors"
)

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
