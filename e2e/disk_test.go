package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/e2e/stack"
	"github.com/yurt-sandbox/yurt/internal/vmm/volume"
)

// diskRig is one node whose data_dir is an ext4 file system of 1 GiB.
type diskRig struct {
	*testing.T
	stack *stack.Stack
	node  *stack.Node
}

func newDiskRig(t *testing.T, options stack.Options) diskRig {
	options.DiskMiB, options.Template = 1024, "slim"
	s := stack.Start(t, options)
	// The stock size needs no second boot, and an emulated host can be too slow to renew a lease.
	s.RunPool(t, "memory=512", "recover_after=0")
	return diskRig{t, s, s.Nodes[0]}
}

// write starts to write and sync so many MiB, in files that each have their own name all through them.
func (r diskRig) write(box *stack.Sandbox, name string, mib int) {
	box.Sh(r, fmt.Sprintf(`setsid -f sh -c 'for i in $(seq %[2]d -4 1); do
		yes %[1]s-$i | head -c 4M >%[1]s.$i && sync %[1]s.$i || echo "$i failed"; done; : >%[1]s.done' </dev/null >%[1]s.log 2>&1`, name, mib))
}

// verify waits for the writing to end, and reads the files from the disk.
func (r diskRig) verify(box *stack.Sandbox, name string, mib int) {
	r.Helper()
	script := fmt.Sprintf(`until [ -e %[1]s.done ]; do sleep 0.5; done; cat %[1]s.log; for i in $(seq %[2]d -4 1); do
		[ "$(dd if=%[1]s.$i iflag=direct bs=1M status=none | cksum)" = "$(yes %[1]s-$i | head -c 4M | cksum)" ] || echo "$i differs"; done`, name, mib)
	if got := box.Sh(r, script); got != "" {
		r.Errorf("the files called %s: %s", name, got)
	}
}

func (r diskRig) awaitOutput(want string, args ...string) {
	r.Helper()
	stack.Eventually(r, fmt.Sprintf("`yurt %s` to say %q", args[0], want), func() error {
		if result := r.stack.Run(r, "yurt", args...); !strings.Contains(result.Stdout+result.Stderr, want) {
			return errors.New(result.String())
		}
		return nil
	})
}

func (r diskRig) metric(name string) int64 {
	return int64(stack.Scrape(r, r.node.MetricsURL(r)).Sum(name))
}

// useUpRoom takes nearly all of the node's room above its reserve, so that a guest need not write for long.
func (r diskRig) useUpRoom() (free func()) {
	path, taken := filepath.Join(r.node.Dir, "sandboxes", "other"), int64(0)
	stack.Eventually(r, "the node to give up its cache and its room", func() error {
		packs, _ := filepath.Glob(filepath.Join(r.node.Dir, "cache", "*"))
		excess := r.metric("yurt_node_disk_room_bytes") - r.metric("yurt_node_disk_reserve_bytes")
		if excess > 8<<20 {
			more := min(excess/2, 64<<20) // the image grows in steps
			r.stack.Must(r, "fallocate", "-o", fmt.Sprint(taken), "-l", fmt.Sprint(more), path)
			taken += more
		} else if len(packs) == 0 {
			return nil
		}
		return fmt.Errorf("it had %d MiB above its reserve, and %d packs", excess>>20, len(packs))
	})
	return func() { r.stack.Must(r, "rm", path) }
}

func TestAFullDiskLosesNothing(t *testing.T) {
	r := newDiskRig(t, stack.Options{})
	s := r.stack
	neighbour, writer := s.Sandbox(t), s.Sandbox(t)
	for range 2 {
		s.Must(t, "yurt", "pause", neighbour.ID)
		s.Must(t, "yurt", "resume", neighbour.ID)
	}

	t.Log("a guest fills the disk, and it alone is stopped")
	const written = 48
	free := r.useUpRoom()
	r.write(writer, "all", written)
	r.awaitOutput("disk was full", "inspect", writer.ID)
	r.write(neighbour, "before", 4)
	r.verify(neighbour, "before", 4)
	free()
	stack.Eventually(t, "the writer to resume", func() error {
		_, err := s.Client(t).Resume(t.Context(), writer.ID, model.ResumeRequest{})
		return err
	})
	r.verify(writer, "all", written)
	s.Must(t, "yurt", "kill", writer.ID)

	t.Log("another program fills it, and the node says so")
	free = r.node.FillDisk(t)
	r.write(neighbour, "during", 4)
	r.verify(neighbour, "during", 4)
	r.awaitOutput("disk is full", "node", "list")
	r.awaitOutput("disk is full", "doctor", "--no-sandbox")
	if full := r.metric("yurt_node_disk_full"); full != 1 {
		t.Errorf("yurt_node_disk_full is %d", full)
	}
	s.Must(t, "yurt", "pause", neighbour.ID)
	for _, args := range [][]string{{"create"}, {"resume", neighbour.ID}} {
		if result := s.Run(t, "yurt", args...); result.Code == 0 || !strings.Contains(result.Stderr, "disk is full") {
			t.Errorf("yurt %s on a full node: %s", args[0], result)
		}
	}
	free()
	r.awaitOutput("ready", "node", "list")
	s.Must(t, "yurt", "resume", neighbour.ID)
	r.verify(neighbour, "before", 4)
	r.verify(neighbour, "during", 4)
}

// Here no plugin is there to stop the writer, and it cannot be paused, since the store is on the same disk.
func TestAWriterWaitsFrozenForRoom(t *testing.T) {
	r := newDiskRig(t, stack.Options{StoreOnDisk: true})
	s := r.stack
	writer := s.Sandbox(t)
	const written = 120
	r.write(writer, "all", written)
	signalVM := func(signal syscall.Signal) {
		for _, pid := range r.node.VMs()[writer.ID] {
			_ = syscall.Kill(pid, signal)
		}
	}
	signalVM(syscall.SIGSTOP)
	plugin := s.PID(t, r.node.Plugin)
	s.Down(t, r.node.Client)
	if err := syscall.Kill(plugin, syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	free := r.node.FillDisk(t)
	sandboxes, began := filepath.Join(r.node.Dir, "sandboxes"), time.Now()
	signalVM(syscall.SIGCONT)

	stack.Eventually(t, "the writing to stop", func() error {
		disk, err := os.Stat(filepath.Join(sandboxes, writer.ID, "vm", "disk.ext4"))
		if err == nil && (disk.ModTime().Before(began) || time.Since(disk.ModTime()) < 5*time.Second) {
			return errors.New("it goes on")
		}
		return err
	})
	if left, _, err := volume.Usage(sandboxes); err != nil || left < 64<<20 {
		t.Errorf("the writer left %d MiB (error %v)", left>>20, err)
	}

	s.Up(t, r.node.Client)
	r.awaitOutput("is frozen", "logs", writer.ID)
	if result := writer.Exec(t, "true"); !strings.Contains(result.Stderr, "the disk of its node is full") {
		t.Errorf("a command in the frozen sandbox: %s", result)
	}
	// The image may have given a little back since the disk was filled.
	room, size := r.metric("yurt_node_store_room_bytes"), r.metric("yurt_node_store_size_bytes")
	if frozen := r.metric("yurt_node_disk_frozen_sandboxes"); room >= size/10 || frozen != 1 {
		t.Errorf("the metrics have room for %d of the store's %d bytes, and %d frozen sandboxes", room, size, frozen)
	}
	free()
	r.awaitOutput("has room again", "logs", writer.ID)
	r.verify(writer, "all", written)
}
