//go:build linux

package capture

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"

	"github.com/yurt-sandbox/yurt/internal/vmm"
	"github.com/yurt-sandbox/yurt/internal/vmm/files"
	"github.com/yurt-sandbox/yurt/internal/vmm/process"
)

// Tracker takes the captures of one VM.
type Tracker struct {
	spec vmm.Spec
	dir  baselineDir
	busy atomic.Bool
	// spoiled is set once a write to the disk has failed.
	spoiled atomic.Bool
}

func NewTracker(spec vmm.Spec) *Tracker { return &Tracker{spec: spec, dir: dirOf(spec)} }

// Request asks a VMM for its part of a capture.
type Request struct {
	// Whole asks for all of the memory, and not only what changed.
	Whole bool
	// Pages is for the guest's pages, each at its own offset. It is sparse, and still
	// has what the captures since the last commit put there.
	Pages *os.File
	// Notes are those of the baseline's Dump, or empty.
	Notes []byte
}

// Dump is a VMM's part of a capture.
type Dump struct {
	Devices []byte
	// Pages, if set, takes the place of the Request's.
	Pages *os.File
	// Spans says which of Pages count. It is called after the thaw.
	Spans func() ([]files.Span, error)
	// Freed is the capture's vmm.Capture.Freed.
	Freed []files.Span
	// Close, if set, is called as the capture closes, even if the dump failed. The Request's Pages are still open then.
	Close func(committed bool) error
	// Beneath, if set, has the memory outside those spans. The capture closes it.
	Beneath *os.File
	// Notes are kept with the baseline, if this capture becomes it.
	Notes []byte
}

var errBusy = errors.New("the VM's last capture is still open")

// Take captures a VM, which the caller keeps frozen meanwhile.
func (t *Tracker) Take(ctx context.Context, since string, dump func(Request) (Dump, error)) (vmm.Capture, error) {
	if !t.busy.CompareAndSwap(false, true) {
		return nil, errBusy
	}
	base, err := t.dir.read()
	if err != nil {
		t.busy.Store(false)
		return nil, err
	}
	c := &instant{tracker: t, generation: base.Generation + 1, whole: !base.Usable || base.Name != since}
	if err := t.Checked(func() error { return c.take(ctx, dump) }); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func (c *instant) take(ctx context.Context, dump func(Request) (Dump, error)) (err error) {
	if c.pages, err = os.OpenFile(c.path(pagesFile), os.O_RDWR|os.O_CREATE, 0o600); err != nil {
		return err
	}
	if err := c.pages.Truncate(c.tracker.spec.MemoryBytes()); err != nil {
		return err
	}
	request := Request{Whole: c.whole, Pages: c.pages}
	if !c.whole {
		if request.Notes, err = os.ReadFile(c.tracker.dir.path(c.generation-1, notesFile)); err != nil {
			return err
		}
	}
	if c.dump, err = dump(request); err != nil {
		return err
	}
	if err := files.Erase(c.path(diskFile)); err != nil { // that of a process that died
		return err
	}
	return files.Clone(ctx, c.path(diskFile), process.Disk(c.tracker.spec), c.tracker.spec.DiskBytes())
}

// Flush writes the disk out while the VM still runs. A capture has to wait for that, so it would otherwise keep the VM
// frozen for as long as the device needs for all that the guest wrote. The second pass is for what came in during the first.
func (t *Tracker) Flush() error {
	return t.Checked(func() error {
		disk, err := os.Open(process.Disk(t.spec))
		if err != nil {
			return err
		}
		defer func() { _ = disk.Close() }()
		return cmp.Or(disk.Sync(), disk.Sync())
	})
}

// Risk runs f, which makes the VMM forget what has changed. Unless f succeeds, and
// this process lives to see that, captures are whole until the next commit.
func (t *Tracker) Risk(f func() error) error {
	base, err := t.lose()
	if err != nil {
		return err
	}
	if err := f(); err != nil {
		return err
	}
	return t.dir.write(base)
}

// Forget makes captures whole until the next commit.
func (t *Tracker) Forget() error {
	if t.busy.Load() {
		return errBusy // its commit would undo this
	}
	_, err := t.lose()
	return err
}

func (t *Tracker) lose() (record, error) {
	base, err := t.dir.read()
	if err != nil {
		return base, err
	}
	return base, t.dir.write(record{Generation: base.Generation})
}

// Remains captures the disk of a VM that is frozen, or has ended and is not yet cleaned up. The capture has no devices and no memory.
func Remains(ctx context.Context, spec vmm.Spec, since string) (vmm.Capture, error) {
	return NewTracker(spec).Take(ctx, since, func(Request) (Dump, error) {
		return Dump{Spans: func() ([]files.Span, error) { return nil, nil }}, nil
	})
}

// spoiledFile marks a disk that has lost a write. The kernel tells of that only once.
const spoiledFile = "disk.spoiled"

// Spoil makes every later capture fail, because a write to the VM's disk has. A snapshot of that
// disk would pass for a good one, and in time replace those that are.
func (t *Tracker) Spoil(cause error) error {
	t.spoiled.Store(true)
	_ = os.WriteFile(filepath.Join(process.Dir(t.spec), spoiledFile), nil, 0o600) // for the next process, if there is room
	return fmt.Errorf("%w: %w", vmm.ErrWriteFailed, cause)
}

// Checked runs f, which copies the disk, and fails if any write to the disk has.
func (t *Tracker) Checked(f func() error) error {
	if _, err := os.Stat(filepath.Join(process.Dir(t.spec), spoiledFile)); err == nil || t.spoiled.Load() {
		return t.Spoil(errors.New("an earlier capture found that"))
	}
	// It is opened first. An error that the VMM has been told of meanwhile is hidden from those who come later.
	disk, err := os.Open(process.Disk(t.spec))
	if err != nil {
		return err
	}
	defer func() { _ = disk.Close() }()
	err = f()
	if lost := files.WriteError(disk); lost != nil {
		return t.Spoil(lost)
	}
	return err
}

// checkPages is for after the pages have been read. The VMM will not give those again, so if any was lost the next capture is whole.
func (c *instant) checkPages() error {
	err := files.WriteError(c.pages)
	if err != nil {
		err = errors.Join(err, files.Erase(string(c.tracker.dir)))
	}
	return err
}
