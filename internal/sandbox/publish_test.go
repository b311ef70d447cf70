package sandbox

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/template"
)

// sharedRig stores shared builds, and fetches them as a node that has nothing cached.
type sharedRig struct{ *keyRig }

// store gives the root disk the same id whatever its content, as a forger would.
func (r sharedRig) store(id string, root []byte) snapshot.Located {
	path := filepath.Join(r.TempDir(), "root")
	check(r.T, os.WriteFile(path, root, 0o600))
	lineage, _, err := r.buildLineage(r.Context(), true)
	check(r.T, err)
	_, err = r.storeBuild(r.Context(), lineage, id, template.Build{RootID: "image", Root: path})
	check(r.T, err)
	return snapshot.Located{Build: id, Shared: true, Digest: lineage.Head().Digest()}
}

func (r sharedRig) fetch(indexed snapshot.Located) ([]byte, error) {
	r.host.cache, r.host.disks = snapshot.OpenCache(r.TempDir(), 1<<30), &disks{dir: r.TempDir()}
	r.host.locate = func(context.Context, Spec, string) (snapshot.Located, error) { return indexed, nil }
	build, _, err := r.fetchBuild(r.Context(), indexed.Build)
	if err != nil {
		return nil, err
	}
	return os.ReadFile(build.Root)
}

func (r sharedRig) objects(pattern string) []string {
	names, err := filepath.Glob(filepath.Join(r.storeDir, sharedOwner, pattern))
	if err != nil || len(names) == 0 {
		r.Fatalf("the shared shelf has no %s: %v", pattern, err)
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
	r := sharedRig{newKeyRig(t, "pool")}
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
		r := sharedRig{newKeyRig(t, "pool")}
		built := r.store(snapshot.NewBuildID(), rigRoot)
		tamper(r, built.Build)
		if got, err := r.fetch(built); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %.8q, %v; want %q", got, err, want)
		}
	}
}
