package stack

import (
	"os"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/driver"
	"github.com/yurt-sandbox/yurt/internal/vmm/looptest"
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

func (n *Node) unmountDisk() {
	if n.ownDisk {
		_ = unix.Unmount(n.Dir, unix.MNT_DETACH) // or it goes with the tests' mount namespace
	}
}

// FillDisk takes every free byte of the node's data_dir, as another program might, until free is called
// or the test ends. The node must have a disk of its own, as those of Cluster do.
func (n *Node) FillDisk(t testing.TB) (free func()) {
	t.Helper()
	if !n.ownDisk {
		t.Fatal("only a node's own disk can be filled: use stack.Cluster, or Options.DiskMiB")
	}
	undo, err := looptest.Fill(n.Dir)
	must(t, err)
	free = sync.OnceFunc(func() { must(t, undo()) })
	t.Cleanup(free)
	return free
}
