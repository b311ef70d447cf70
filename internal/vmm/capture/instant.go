//go:build linux

package capture

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"
	"sort"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/snapshot/layer"
	"github.com/yurt-sandbox/yurt/internal/vmm/files"
)

type instant struct {
	tracker    *Tracker
	generation int
	whole      bool
	pages      *os.File
	dump       Dump

	committed, closed bool
}

func (c *instant) path(file string) string { return c.tracker.dir.path(c.generation, file) }

func (c *instant) Devices() []byte { return c.dump.Devices }

func (c *instant) Whole() bool { return c.whole }

func (c *instant) Freed() (freed []layer.Extent) {
	for _, s := range c.dump.Freed {
		freed = append(freed, layer.Extent{Offset: s.Start, Length: s.End - s.Start})
	}
	return freed
}

func (c *instant) Memory(ctx context.Context, write files.Writer) (err error) {
	if c.closed {
		return fs.ErrClosed
	}
	defer func() { err = errors.Join(err, c.checkPages()) }()
	spans, err := c.dump.Spans()
	if err != nil {
		return err
	}
	if c.whole {
		write = files.NonZero(write)
	}
	// Reading ahead would only fill the cache with the holes' zeros.
	_ = unix.Fadvise(int(c.pages.Fd()), 0, 0, unix.FADV_RANDOM)
	if c.dump.Beneath == nil {
		return files.ReadSpans(ctx, cmp.Or(c.dump.Pages, c.pages), spans, write)
	}
	beneath, err := files.DataSpans(c.dump.Beneath, c.tracker.spec.MemoryBytes())
	if err != nil {
		return err
	}
	all := slices.Concat(spans, files.Subtract(beneath, spans))
	sort.Slice(all, func(i, j int) bool { return all[i].Start < all[j].Start })
	return files.ReadSpans(ctx, overlay{spans, c.pages, c.dump.Beneath}, all, write)
}

// overlay reads from top within spans, and from bottom outside. No read may cross a span's edge.
type overlay struct {
	spans       []files.Span
	top, bottom *os.File
}

func (o overlay) ReadAt(p []byte, offset int64) (int, error) {
	i := sort.Search(len(o.spans), func(i int) bool { return o.spans[i].End > offset })
	if i < len(o.spans) && o.spans[i].Start <= offset {
		return o.top.ReadAt(p, offset)
	}
	return o.bottom.ReadAt(p, offset)
}

func (c *instant) Disk(ctx context.Context, write files.Writer) (err error) {
	if c.closed {
		return fs.ErrClosed
	}
	now, err := os.Open(c.path(diskFile))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, files.WriteError(now), now.Close()) }()
	if c.whole {
		spans, err := files.DataSpans(now, c.tracker.spec.DiskBytes())
		if err != nil {
			return err
		}
		return files.ReadSpans(ctx, now, spans, files.NonZero(write))
	}
	before, err := os.Open(c.tracker.dir.path(c.generation-1, diskFile))
	if err != nil {
		return err
	}
	defer func() { _ = before.Close() }()
	return files.Changes(ctx, before, now, c.tracker.spec.DiskBytes(), write)
}

func (c *instant) Commit(name string) error {
	switch {
	case c.closed || c.committed:
		return errors.New("the capture has been committed or closed")
	case name == "":
		return errors.New("a baseline needs a name")
	}
	if err := os.WriteFile(c.path(notesFile), c.dump.Notes, 0o600); err != nil {
		return err
	}
	if err := c.tracker.dir.write(record{Generation: c.generation, Name: name, Usable: true}); err != nil {
		return err
	}
	c.committed = true
	return nil
}

func (c *instant) Close() (err error) {
	if c.closed {
		return nil
	}
	c.closed = true
	defer c.tracker.busy.Store(false)
	if c.committed {
		c.tracker.dir.sweep(c.generation)
	} else {
		err = files.Erase(c.path(diskFile))
	}
	if c.dump.Close != nil {
		err = errors.Join(err, c.dump.Close(c.committed))
	}
	if c.dump.Beneath != nil {
		_ = c.dump.Beneath.Close()
	}
	if c.pages != nil {
		// Pages that a VMM wrote count against its memory limit.
		_ = unix.Fadvise(int(c.pages.Fd()), 0, 0, unix.FADV_DONTNEED)
		_ = c.pages.Close()
	}
	return err
}
