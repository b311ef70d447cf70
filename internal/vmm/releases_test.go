package vmm_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/yurt-sandbox/yurt/internal/vmm"
)

// textVMM is a release whose one program holds its version.
type textVMM struct {
	vmm.VMM
	program string
	probes  *int
}

func (v textVMM) Probe(ctx context.Context) (vmm.Info, error) {
	*v.probes++
	version, err := os.ReadFile(v.program)
	switch {
	case err != nil:
		return vmm.Info{}, vmm.ErrAbsent
	case string(version) == "broken":
		return vmm.Info{}, errors.New("it is broken")
	}
	return vmm.Info{Version: string(version)}, ctx.Err()
}

type releaseRig struct {
	*testing.T
	path, dir string
	probes    int
}

func newReleaseRig(t *testing.T) *releaseRig {
	r := &releaseRig{T: t, path: t.TempDir(), dir: filepath.Join(t.TempDir(), "vmm")}
	t.Setenv("PATH", r.path)
	return r
}

func (r *releaseRig) open(held string) *vmm.Releases {
	return vmm.NewReleases(vmm.Kind{Programs: []string{"vmm"}, Open: func(dir string) vmm.VMM {
		if dir == "" {
			dir = r.path
		}
		return textVMM{program: filepath.Join(dir, "vmm"), probes: &r.probes}
	}}, r.dir, held)
}

// install puts a version in a subdirectory, or with "" on PATH.
func (r *releaseRig) install(name, version string) {
	dir := r.path
	if name != "" {
		dir = filepath.Join(r.dir, name)
	}
	if err := errors.Join(os.MkdirAll(dir, 0o755), os.WriteFile(filepath.Join(dir, "vmm"), []byte(version), 0o755)); err != nil {
		r.Fatal(err)
	}
}

func (r *releaseRig) wantCurrent(releases *vmm.Releases, want string) {
	r.Helper()
	if got, err := releases.Current(r.Context()); got.Info.Version != want {
		r.Errorf("the current release is %q, %v; want %s", got.Info.Version, err, want)
	}
}

func TestReleasesAreOrderedByVersionAndMayBeHeld(t *testing.T) {
	r := newReleaseRig(t)
	for name, version := range map[string]string{"": "1.13.2", "a": "1.9.0", "b": "1.14.0-dev", "c": "1.14.0", "d": "1.13.10", ".unfinished": "2.0.0"} {
		r.install(name, version)
	}
	all, err := r.open("").All(t.Context())
	var got []string
	for _, release := range all {
		got = append(got, release.Info.Version)
	}
	if want := []string{"1.14.0", "1.14.0-dev", "1.13.10", "1.13.2", "1.9.0"}; !slices.Equal(got, want) {
		t.Errorf("got %v, %v; want %v", got, err, want)
	}
	r.wantCurrent(r.open("1.13"), "1.13.10")
	r.wantCurrent(r.open("1.13.2"), "1.13.2")
	if _, err := r.open("1.1").Probe(t.Context()); err == nil || !strings.Contains(err.Error(), "vmm_version") {
		t.Errorf("a held version that is not there gives %v", err)
	}
}

func TestReleasesFollowTheDiskWithoutNeedlessProbes(t *testing.T) {
	r := newReleaseRig(t)
	releases := r.open("")
	if _, err := releases.Probe(t.Context()); !errors.Is(err, vmm.ErrAbsent) {
		t.Errorf("with no release the probe gives %v", err)
	}
	r.install("a", "1.13.0")
	if r.wantCurrent(releases, "1.13.0"); releases.Problems() != nil {
		t.Errorf("PATH needs no release, but: %v", releases.Problems())
	}
	before := r.probes
	if r.wantCurrent(releases, "1.13.0"); r.probes != before {
		t.Error("a release that had not changed was started again")
	}
	r.install("", "1.14.0")
	r.wantCurrent(releases, "1.14.0")
	r.install("", "1.15.10") // in place
	r.wantCurrent(releases, "1.15.10")

	r.install("b", "broken")
	r.wantCurrent(releases, "1.15.10")
	if err := releases.Problems(); err == nil || !strings.Contains(err.Error(), "/b: it is broken") {
		t.Errorf("the problems are %v", err)
	}

	r.install("c", "1.16.0")
	gone, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := releases.Current(gone); !errors.Is(err, context.Canceled) {
		t.Errorf("a caller that has left gets %v", err)
	}
	r.wantCurrent(releases, "1.16.0")
}
