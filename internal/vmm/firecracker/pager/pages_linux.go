package pager

import (
	"context"
	"fmt"
	"io"
	"sort"

	"github.com/yurt-sandbox/yurt/internal/snapshot/layer"
)

// zeroWindow is how much of a hole one fault fills. Pages of zeros cost only their page table.
const zeroWindow = 2 << 20

// target is memory that is being filled. It leaves a page that it has already as it is.
type target interface {
	io.WriterAt
	zero(offset, length int64) error
}

// pages decides what a fault brings in.
type pages struct {
	memory *layer.Reader
	// byFrame has the indexes of the extents in each frame.
	byFrame map[*layer.Frame][]int32
}

func newPages(memory *layer.Reader) (*pages, error) {
	p := &pages{memory: memory, byFrame: map[*layer.Frame][]int32{}}
	for i, e := range memory.Layer.Extents {
		if e.Offset%layer.PageSize != 0 || e.Length%layer.PageSize != 0 {
			return nil, fmt.Errorf("%s is not in whole pages", memory.Name)
		}
		p.byFrame[e.Frame] = append(p.byFrame[e.Frame], int32(i))
	}
	return p, nil
}

// serve fills the page at offset, and all that is stored with it: no frame is then opened twice,
// however many snapshots have scattered the memory.
func (p *pages) serve(to target, offset int64) error {
	extents := p.memory.Layer.Extents
	next := sort.Search(len(extents), func(i int) bool { return extents[i].End() > offset })
	if next < len(extents) && extents[next].Offset <= offset {
		part := p.memory.Part()
		for _, i := range p.byFrame[extents[next].Frame] {
			part.Layer.Extents = append(part.Layer.Extents, extents[i])
		}
		return part.CopyTo(context.Background(), to)
	}
	if offset >= p.memory.Size() {
		return fmt.Errorf("the guest touched byte %d, and %s has %d", offset, p.memory.Name, p.memory.Size())
	}
	start := offset &^ (zeroWindow - 1)
	end := min(start+zeroWindow, p.memory.Size())
	if next > 0 {
		start = max(start, extents[next-1].End())
	}
	if next < len(extents) {
		end = min(end, extents[next].Offset)
	}
	return to.zero(start, end-start)
}
