package layer

import (
	"bytes"
	"iter"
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
