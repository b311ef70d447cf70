package sandbox

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/yurt-sandbox/yurt/internal/cgroup"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/node/disks"
	"github.com/yurt-sandbox/yurt/internal/node/host"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/template"
)

// sharedRig stores shared builds, and fetches them as a node that has nothing cached.
type sharedRig struct{ *Rig }

// store gives the root disk the same id whatever its content, as a forger would.
func (r sharedRig) store(id string, root []byte) snapshot.Located {
	path := filepath.Join(r.TempDir(), "root")
	check(r.T, os.WriteFile(path, root, 0o600))
	lineage, _, err := r.Builder.openBuilds(r.Context(), true)
	check(r.T, err)
	_, err = r.Builder.put(r.Context(), lineage, id, template.Build{RootID: "image", Root: path})
	check(r.T, err)
	return snapshot.Located{Build: id, Shared: true, Digest: lineage.Head().Digest()}
}

func (r sharedRig) fetch(indexed snapshot.Located) ([]byte, error) {
	r.openCaches(r.TempDir())
	r.node.LocateBuild = func(context.Context, Spec, string) (snapshot.Located, error) { return indexed, nil }
	build, _, err := r.Builder.fetch(r.Context(), indexed.Build)
	if err != nil {
		return nil, err
	}
	return os.ReadFile(build.Root)
}

func (r sharedRig) objects(pattern string) []string {
	names, err := filepath.Glob(filepath.Join(r.storeDir, disks.SharedOwner, pattern))
	if err != nil || len(names) == 0 {
		r.Fatalf("the shared repository has no %s: %v", pattern, err)
	}
	return names
}

func (r sharedRig) remove(pattern string) {
	for _, name := range r.objects(pattern) {
		check(r.T, os.Remove(name))
	}
}

var forgedRoot = bytes.Repeat([]byte("evil"), 2048)

func TestASharedBuildTakesNoBaseFromTheStore(t *testing.T) {
	r := sharedRig{running(t)}
	r.store(snapshot.NewBuildID(), forgedRoot)
	if got, err := r.fetch(r.store(snapshot.NewBuildID(), rigRoot)); !bytes.Equal(got, rigRoot) {
		t.Errorf("the build's root disk starts with %.8q, %v", got, err)
	}
}

func TestASharedBuildThatWasChangedDoesNotLoad(t *testing.T) {
	for want, tamper := range map[string]func(r sharedRig, id string){
		"is not the one that was built": func(r sharedRig, id string) {
			r.remove("snapshots/*")
			r.store(id, forgedRoot)
		},
		"is missing from the store": func(r sharedRig, _ string) { r.remove("snapshots/*") },
		"fails its integrity check": func(r sharedRig, _ string) {
			for _, pack := range r.objects("packs/*") {
				content, err := os.ReadFile(pack)
				check(r.T, err)
				content[0]++
				check(r.T, os.WriteFile(pack, content, 0o600))
			}
		},
	} {
		r := sharedRig{running(t)}
		built := r.store(snapshot.NewBuildID(), rigRoot)
		tamper(r, built.Build)
		if got, err := r.fetch(built); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %.8q, %v; want %q", got, err, want)
		}
	}
}

// slowTemplates boots until it is told to stop.
type slowTemplates struct {
	host.Templates
	room template.Room
}

func (s *slowTemplates) Snapshot(ctx context.Context, _ string, _ template.Shape, room template.Room, _ func(string)) (template.Snapshot, error) {
	s.room = room
	<-ctx.Done()
	return template.Snapshot{}, ctx.Err()
}

func (*slowTemplates) SnapshotOf(ctx context.Context, _ template.Build, _ template.Shape, _ template.Room, _ func(string)) (template.Snapshot, error) {
	<-ctx.Done()
	return template.Snapshot{}, ctx.Err()
}

func TestASlotLendsItsAllocationUntilItIsClaimed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		templates := &slowTemplates{}
		slot := running(t, in(lifecycle.VMWarm), func(r *Rig) {
			r.stored.Spec.Template, r.stored.Spec.VCPUs, r.stored.Spec.CPUMHz, r.stored.Spec.Cores, r.stored.Spec.MemoryMB = "base", 2, 700, "3", 512
			r.Config.Templates = templates
		})
		ended := make(chan error, 1)
		go func() { ended <- slot.Builder.RemakeTemplate() }()
		if pass(time.Hour); len(ended) > 0 {
			t.Error("a warm slot lends nothing")
		}
		if want := (cgroup.Limits{CPUShares: 700, CPUs: 2.5, Cores: "3", MemoryMiB: 512}); templates.room.Limits != want {
			t.Errorf("got %+v, want %+v", templates.room.Limits, want)
		}
		close(slot.st.claimed)
		if pass(0); len(ended) == 0 {
			t.Error("the boot goes on beside the sandbox")
		}
	})
}
