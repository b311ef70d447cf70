package pager

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"sync"

	"github.com/yurt-sandbox/yurt/internal/snapshot/layer"
)

const (
	// zeroWindow is how much of a hole one fault fills. Pages of zeros cost only their page table.
	zeroWindow = 2 << 20

	// A cluster is frames that were stored one after another, and so are close in the guest's memory too.
	// Once a guest has faulted on readAheadAfter of them, it gets the rest.
	clusterFrames  = 16
	readAheadAfter = 4
)

// pages decides what a fault brings in. It serves many faults at once.
type pages struct {
	memory *layer.Reader
	packs  *packs
	// frameOf has the frame of each of the memory's extents.
	frameOf []*frame
	// buffers bounds the frames that are being decrypted.
	buffers chan *layer.Buffer

	mu sync.Mutex // for frame.taken and cluster.faults
}

type frame struct {
	*layer.Frame
	extents []int32 // indexes
	cluster *cluster
	// taken is set once a fault has begun to fill the frame's pages.
	taken bool
}

type cluster struct {
	frames []*frame
	faults int
}

func newPages(memory *layer.Reader, packs *packs) (*pages, error) {
	p := &pages{memory: memory, packs: packs, frameOf: make([]*frame, len(memory.Layer.Extents)), buffers: make(chan *layer.Buffer, runtime.GOMAXPROCS(0))}
	for range cap(p.buffers) {
		p.buffers <- new(layer.Buffer)
	}
	frames, filling := make(map[*layer.Frame]*frame, len(p.frameOf)), map[string]*cluster{}
	for i, e := range memory.Layer.Extents {
		if e.Offset%layer.PageSize != 0 || e.Length%layer.PageSize != 0 {
			return nil, fmt.Errorf("%s is not in whole pages", memory.Name)
		}
		f := frames[e.Frame]
		if f == nil {
			c := filling[e.Frame.Pack]
			if c == nil || len(c.frames) == clusterFrames || !fitsInRange(c.frames[0].Frame, e.Frame) {
				c = &cluster{}
				filling[e.Frame.Pack] = c
			}
			f = &frame{Frame: e.Frame, cluster: c}
			frames[e.Frame], c.frames = f, append(c.frames, f)
		}
		p.frameOf[i], f.extents = f, append(f.extents, int32(i))
	}
	return p, nil
}

// fitsInRange tells whether one request to the store can have both frames of a pack, and what is between them.
func fitsInRange(first, last *layer.Frame) bool {
	return last.Offset > first.Offset && last.Offset+int64(last.Sealed)-first.Offset <= maxRange
}

// serve fills the page at offset, and all that is stored with it: no frame is then opened twice,
// however many snapshots have scattered the memory.
func (p *pages) serve(to *guestMemory, offset int64) error {
	size := p.memory.Size()
	if offset >= size {
		return fmt.Errorf("the guest touched byte %d, and %s has %d", offset, p.memory.Name, size)
	}
	windowStart := offset &^ (zeroWindow - 1)
	windowEnd := min(windowStart+zeroWindow, size)
	for start := windowStart; start <= offset; {
		wasFreed, end := to.freed.run(start, windowEnd)
		if wasFreed && offset < end {
			return to.zero(start, end)
		}
		start = end
	}
	extents, next := p.memory.Layer.Extents, p.memory.Layer.Search(offset)
	if next < len(extents) && extents[next].Offset <= offset {
		return p.load(to, p.take(p.frameOf[next]))
	}
	if next > 0 {
		windowStart = max(windowStart, extents[next-1].End())
	}
	if next < len(extents) {
		windowEnd = min(windowEnd, extents[next].Offset)
	}
	return to.zero(windowStart, windowEnd)
}

// take returns the frames that a fault on f is to load, with f first. If another fault has f, that one's fill wakes both.
func (p *pages) take(f *frame) []*frame {
	p.mu.Lock()
	defer p.mu.Unlock()
	if f.taken {
		return nil
	}
	f.taken = true
	frames := []*frame{f}
	if f.cluster.faults++; f.cluster.faults == readAheadAfter {
		for _, other := range f.cluster.frames {
			if !other.taken {
				other.taken, frames = true, append(frames, other)
			}
		}
	}
	return frames
}

// load takes frames of one cluster.
func (p *pages) load(to *guestMemory, frames []*frame) error {
	if len(frames) == 0 {
		return nil
	}
	byOffset := func(a, b *frame) int { return cmp.Compare(a.Offset, b.Offset) }
	first, last := slices.MinFunc(frames, byOffset), slices.MaxFunc(frames, byOffset)
	from := p.packs.await(want{Pack: first.Pack, Offset: first.Offset, Length: last.Offset + int64(last.Sealed) - first.Offset})
	defer from.close()
	for _, f := range frames {
		err := p.fill(to, f, from)
		if errors.Is(err, layer.ErrDamaged) && from.partial {
			// The plugin checks a whole pack before it hands that over, and tells the sandbox's owner if the store's is bad.
			err = p.fill(to, f, p.packs.await(want{Pack: f.Pack}))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (p *pages) fill(to *guestMemory, f *frame, from io.ReaderAt) error {
	buffer := <-p.buffers
	defer func() { p.buffers <- buffer }()
	content, err := p.memory.ReadFrame(f.Frame, from, buffer)
	for _, i := range f.extents {
		if e := p.memory.Layer.Extents[i]; err == nil {
			err = to.copy(content[e.Skip:e.Skip+e.Length], e.Offset)
		}
	}
	return err
}
