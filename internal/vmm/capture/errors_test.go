//go:build linux

package capture

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/yurt-sandbox/yurt/internal/vmm"
	"github.com/yurt-sandbox/yurt/internal/vmm/files"
	"github.com/yurt-sandbox/yurt/internal/vmm/looptest"
	"github.com/yurt-sandbox/yurt/internal/vmm/process"
	"github.com/yurt-sandbox/yurt/internal/vmm/volume"
)

// overcommitted gives a VM's files an image that has no balloon, so that writes are accepted and then lost while during runs.
func overcommitted(t *testing.T) (spec vmm.Spec, whileFull func(during func())) {
	outside := looptest.New(t, "ext4", 1<<30)
	spec = vmm.Spec{Dir: filepath.Join(outside, "sandboxes"), MemoryMiB: 8, DiskMiB: 8}
	check(t, volume.Ensure(spec.Dir))
	t.Cleanup(func() { check(t, volume.Release(spec.Dir)) })
	check(t, os.Mkdir(process.Dir(spec), 0o700))
	check(t, errors.Join(os.WriteFile(process.Disk(spec), nil, 0o600), os.Truncate(process.Disk(spec), spec.DiskBytes())))
	check(t, Begin(t.Context(), spec))
	return spec, func(during func()) {
		free, err := looptest.Fill(outside)
		check(t, err)
		during()
		check(t, free())
	}
}

// loseWrite also takes the kernel's one report of that, as Firecracker does when it takes a snapshot.
func loseWrite(t *testing.T, path string) {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	check(t, err)
	defer file.Close()
	_, err = file.Write(make([]byte, 8<<20))
	if check(t, err); file.Sync() == nil {
		t.Fatal("the write was stored")
	}
}

func TestNoCaptureFollowsALostWrite(t *testing.T) {
	spec, whileFull := overcommitted(t)
	dump := func(Request) (Dump, error) {
		whileFull(func() { loseWrite(t, process.Disk(spec)) })
		return Dump{}, nil
	}
	for _, by := range []string{"the capture that it falls in", "a later process"} {
		if _, err := NewTracker(spec).Take(t.Context(), "", dump); !errors.Is(err, vmm.ErrWriteFailed) {
			t.Errorf("%s got %v", by, err)
		}
		dump = func(Request) (Dump, error) { return Dump{}, nil }
	}
}

func TestLostPagesFailACaptureAndMakeTheNextWhole(t *testing.T) {
	spec, whileFull := overcommitted(t)
	tracker := NewTracker(spec)
	c, err := tracker.Take(t.Context(), "", func(r Request) (Dump, error) {
		whileFull(func() { loseWrite(t, r.Pages.Name()) })
		return Dump{Spans: func() ([]files.Span, error) { return nil, nil }}, nil
	})
	check(t, err)
	if c.Memory(t.Context(), func(int64, []byte) error { return nil }) == nil {
		t.Error("the memory was given")
	}
	check(t, c.Close())
	c, err = tracker.Take(t.Context(), "", func(Request) (Dump, error) { return Dump{}, nil })
	if check(t, err); !c.Whole() {
		t.Error("the next capture builds on the lost pages")
	}
	check(t, c.Close())
}
