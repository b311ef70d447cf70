//go:build linux

package capture

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/yurt-sandbox/yurt/internal/vmm"
	"github.com/yurt-sandbox/yurt/internal/vmm/files"
	"github.com/yurt-sandbox/yurt/internal/vmm/process"
)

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
