package template

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/internal/vmm"
)

// plantImage makes a new build of slim, whose root disk holds text.
func plantImage(t *testing.T, s *Store, text string) entry {
	t.Helper()
	if err := s.images.discard(imageEntry("slim")); err != nil {
		t.Fatal(err)
	}
	image, err := s.images.ensure(t.Context(), imageEntry("slim"), func() {}, func(out, _ string) error {
		return os.WriteFile(filepath.Join(out, rootFile), []byte(text), 0o644)
	})
	if err != nil {
		t.Fatal(err)
	}
	return image
}

func TestARootDiskOutlivesItsImageWhileItIsKept(t *testing.T) {
	s := NewStore(Config{ImageDir: t.TempDir()})
	startFrom := func(text string) Snapshot {
		image := plantImage(t, s, text)
		return Snapshot{BaseDisk: filepath.Join(image.dir, rootFile), ImageID: image.BuildID}
	}
	kept := startFrom("first")
	kept.Keep()
	forgotten := startFrom("second")
	startFrom("third")
	forgotten.Keep() // too late

	path, err := kept.RootDisk()
	if text, _ := os.ReadFile(path); string(text) != "first" {
		t.Errorf("the kept disk has %q, %v", text, err)
	}
	if path, err := forgotten.RootDisk(); err == nil {
		t.Errorf("%s passes for a disk that is gone", path)
	}
	if err := s.images.prune(time.Now().Add(maxIdle+time.Hour), nil); err != nil {
		t.Fatal(err)
	}
	if _, err := kept.RootDisk(); err == nil {
		t.Error("a disk that nobody keeps any more is never pruned")
	}
}

type versionedVMM struct {
	vmm.VMM
	version string
}

func (v versionedVMM) Probe(context.Context) (vmm.Info, error) {
	return vmm.Info{Version: v.version}, nil
}

func TestASnapshotIsOutdatedByAnotherVMMAgentOrKernel(t *testing.T) {
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	info, err := os.Stat(self)
	if err != nil {
		t.Fatal(err)
	}
	images, shape := t.TempDir(), Shape{1, 128, 64}
	storeWith := func(version string, agent byte) *Store {
		s := NewStore(Config{ImageDir: images, Agent: self, VMM: versionedVMM{version: version}})
		s.agent.stamp, s.agent.digest = info, [32]byte{agent}
		return s
	}
	image, made := plantImage(t, storeWith("1", 1), "first"), vmm.Info{Version: "1"}
	builtIn := Snapshot{ImageID: image.BuildID, Dir: snapshotEntry("slim", image, Modules{}, Build{RootID: image.BuildID}, [32]byte{1}, made, shape)}
	tenants := Snapshot{ImageID: "root", TopID: "top"}
	tenants.Dir = snapshotEntry(ownerPrefix("acme"), image, Modules{}, tenants.Build(), [32]byte{1}, made, shape)
	want := func(change string, s *Store, outdated bool) {
		for _, snapshot := range []Snapshot{builtIn, tenants} {
			if s.Outdated(t.Context(), snapshot, shape) != outdated {
				t.Errorf("with %s, %s is outdated: %t", change, snapshot.Dir, !outdated)
			}
		}
	}
	want("no change", storeWith("1", 1), false)
	want("another VMM", storeWith("2", 1), true)
	want("another agent", storeWith("1", 2), true)
	plantImage(t, storeWith("1", 1), "second")
	want("another kernel", storeWith("1", 1), true)
}
