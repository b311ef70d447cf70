package stack

import (
	"context"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/driver"
	"github.com/yurt-sandbox/yurt/internal/vmm/looptest"
	"github.com/yurt-sandbox/yurt/internal/vmm/volume"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

// mountDisk gives the node's data_dir an ext4 file system of its own, and keeps any link to the shared templates.
func (n *Node) mountDisk(sizeMiB int) error {
	shared, _ := os.Readlink(driver.SnapshotDir(n.Dir))
	if err := looptest.Mount(n.Dir, "ext4", int64(sizeMiB)<<20); err != nil {
		return err
	}
	if n.ownDisk = true; shared == "" {
		return nil
	}
	return os.Symlink(shared, driver.SnapshotDir(n.Dir))
}

// FillDisk takes every free byte of the node's data_dir, as another program might, until free is called
// or the test ends, and so also what the node gives back meanwhile. The node must have a disk of its own, as those of Cluster do.
func (n *Node) FillDisk(t testing.TB) (free func()) {
	t.Helper()
	if !n.ownDisk {
		t.Fatal("only a node's own disk can be filled: use stack.Cluster, or Options.DiskMiB")
	}
	undo, err := looptest.Fill(n.Dir)
	must(t, err)
	fillers := []func() error{undo}
	ctx, stop := context.WithCancel(context.Background())
	var filling sync.WaitGroup
	filling.Go(func() {
		wait.Every(ctx, 20*time.Millisecond, func() {
			if room, _, _ := volume.Usage(n.Dir); room <= 8<<20 {
				return
			}
			if undo, err := looptest.Fill(n.Dir); err != nil {
				t.Error(err)
			} else {
				fillers = append(fillers, undo)
			}
		})
	})
	free = sync.OnceFunc(func() {
		stop()
		filling.Wait()
		for _, undo := range fillers {
			must(t, undo())
		}
	})
	t.Cleanup(free)
	return free
}
