package pager

import (
	"os"
	"path/filepath"
	"sync"

	"github.com/yurt-sandbox/yurt/internal/snapshot/layer"
	"github.com/yurt-sandbox/yurt/internal/vmm"
	"github.com/yurt-sandbox/yurt/internal/vmm/files"
	"github.com/yurt-sandbox/yurt/internal/vmm/process"
)

// bitmap has a bit for each page. Its methods take offsets in the guest's memory.
type bitmap []byte

func newBitmap(size int64) bitmap { return make(bitmap, (size/layer.PageSize+7)/8) }

func locate(offset int64) (index int64, mask byte) {
	page := offset / layer.PageSize
	return page / 8, 1 << (page % 8)
}

func (b bitmap) has(offset int64) bool {
	index, mask := locate(offset)
	return b[index]&mask != 0
}

func (b bitmap) set(start, end int64, value bool) (changed bool) {
	for offset := start; offset < end; offset += layer.PageSize {
		if index, mask := locate(offset); b.has(offset) != value {
			b[index], changed = b[index]^mask, true
		}
	}
	return changed
}

// run returns the bit at start, and where that changes, or limit if it does not.
func (b bitmap) run(start, limit int64) (value bool, end int64) {
	for value, end = b.has(start), start; end < limit && b.has(end) == value; {
		end += layer.PageSize
	}
	return value, end
}

// freedPages is what the guest has given back through its balloon.
type freedPages struct {
	mu sync.Mutex
	// ever has the pages whose stored content is out of date, and unused those of them that the guest has not touched since.
	ever, unused bitmap
	// file is a copy of unused, for Freed.
	file *os.File
}

func newFreedPages(size int64, file *os.File) *freedPages {
	return &freedPages{ever: newBitmap(size), unused: newBitmap(size), file: file}
}

func (f *freedPages) add(start, end int64) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.ever.set(start, end, true)
	return f.setUnused(start, end, true)
}

// reuse must come before the pages are filled, so that the file never calls a page unused that the guest could have written to.
func (f *freedPages) reuse(start, end int64) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.setUnused(start, end, false)
}

func (f *freedPages) setUnused(start, end int64, value bool) error {
	if !f.unused.set(start, end, value) {
		return nil
	}
	first, _ := locate(start)
	last, _ := locate(end - 1)
	_, err := f.file.WriteAt(f.unused[first:last+1], first)
	return err
}

// run tells whether the page at start was ever freed, and where that changes, or limit if it does not.
func (f *freedPages) run(start, limit int64) (wasFreed bool, end int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.ever.run(start, limit)
}

func freedPath(spec vmm.Spec) string { return filepath.Join(process.Dir(spec), "pager.freed") }

// createFreed gives the file its blocks at once, so that the pager can write to it when the disk is full.
func createFreed(spec vmm.Spec) (*os.File, error) {
	if err := os.WriteFile(freedPath(spec), newBitmap(spec.MemoryBytes()), 0o600); err != nil {
		return nil, err
	}
	return os.OpenFile(freedPath(spec), os.O_WRONLY, 0)
}

// Freed lists the pages that a guest has given back and not touched since. The error is fs.ErrNotExist if no pager tracks that.
func Freed(spec vmm.Spec) (spans []files.Span, _ error) {
	file, err := os.Open(freedPath(spec))
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	unused := newBitmap(spec.MemoryBytes())
	if _, err := file.ReadAt(unused, 0); err != nil {
		return nil, err
	}
	for start := int64(0); start < spec.MemoryBytes(); {
		isFreed, end := unused.run(start, spec.MemoryBytes())
		if isFreed {
			spans = append(spans, files.Span{Start: start, End: end})
		}
		start = end
	}
	return spans, nil
}
