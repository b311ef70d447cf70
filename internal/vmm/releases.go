package vmm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// Release is one installed version of a VMM.
type Release struct {
	VMM
	Info Info
	// Dir is empty for the release on PATH.
	Dir string
	// Stamp changes when one of its programs does.
	Stamp string
}

// Kind says how a VMM is installed.
type Kind struct {
	// Programs are the files of a release.
	Programs []string
	// Open returns the VMM whose programs are in dir, or on PATH if dir is empty.
	Open func(dir string) VMM
}

// Releases is all the versions of one VMM that a host has: the one on PATH, and one in each subdirectory of a
// directory. They may be added, replaced and removed at any time.
type Releases struct {
	Finder
	kind   Kind
	dir    string
	pinned string

	mu    sync.Mutex
	known map[string]probed // by Release.Dir
}

type probed struct {
	Release
	err error
}

// NewReleases looks for releases in dir, which need not exist. The current one is the newest or, if
// pinned is set, the newest whose version is pinned or begins with it, as 1.13.2 does with 1.13.
func NewReleases(kind Kind, dir, pinned string) *Releases {
	return &Releases{Finder: kind.Open(""), kind: kind, dir: dir, pinned: pinned}
}

// All returns the releases that work, newest first. With none, the error says why.
func (r *Releases) All(ctx context.Context) ([]Release, error) {
	working, problems := r.scan(ctx, false)
	if len(working) == 0 {
		return nil, errors.Join(problems...)
	}
	return working, nil
}

// Problems says what is wrong with the releases that were passed over at the last look.
func (r *Releases) Problems() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return errors.Join(r.problems()...)
}

// Current returns the release that boots new VMs.
func (r *Releases) Current(ctx context.Context) (Release, error) {
	all, err := r.All(ctx)
	if err != nil {
		return Release{}, err
	}
	for _, release := range all {
		if r.pinned == "" || strings.HasPrefix(release.Info.Version+".", r.pinned+".") {
			return release, nil
		}
	}
	return Release{}, errors.Join(
		fmt.Errorf("vmm_version is %q, and the node has no such release; install it under %s, or change the setting", r.pinned, r.dir), r.Problems())
}

// Probe implements VMM. It asks every release anew.
func (r *Releases) Probe(ctx context.Context) (Info, error) {
	r.scan(ctx, true)
	current, err := r.Current(ctx)
	return current.Info, err
}

// scan starts a release's programs only if they have changed, or anew is set. It holds no lock
// meanwhile, so that a VM's start does not wait for a probe.
func (r *Releases) scan(ctx context.Context, anew bool) (working []Release, problems []error) {
	r.mu.Lock()
	before := r.known
	r.mu.Unlock()
	now := map[string]probed{}
	for _, dir := range r.places() {
		files := r.stamp(dir)
		found, known := before[dir]
		if anew || !known || found.Stamp != files {
			found = probed{Release: Release{VMM: r.kind.Open(dir), Dir: dir, Stamp: files}}
			found.Info, found.err = found.Probe(ctx)
		}
		if found.err != nil && ctx.Err() != nil {
			return nil, []error{ctx.Err()} // which says nothing about the release
		}
		if now[dir] = found; found.err == nil {
			working = append(working, found.Release)
		}
	}
	slices.SortStableFunc(working, func(a, b Release) int { return slices.Compare(numbers(b.Info.Version), numbers(a.Info.Version)) })
	r.mu.Lock()
	defer r.mu.Unlock()
	r.known = now
	return working, r.problems()
}

// problems leaves out that PATH has no release, if the directory has some. The caller holds mu.
func (r *Releases) problems() (problems []error) {
	for _, dir := range slices.Sorted(maps.Keys(r.known)) {
		switch err := r.known[dir].err; {
		case err == nil, dir == "" && len(r.known) > 1 && errors.Is(err, ErrAbsent):
		case dir == "":
			problems = append(problems, err)
		default:
			problems = append(problems, fmt.Errorf("%s: %w", dir, err))
		}
	}
	return problems
}

func (r *Releases) places() []string {
	places := []string{""}
	entries, _ := fs.Glob(os.DirFS(r.dir), "[^.]*")
	for _, name := range entries {
		if info, err := os.Stat(filepath.Join(r.dir, name)); err == nil && info.IsDir() {
			places = append(places, filepath.Join(r.dir, name))
		}
	}
	return places
}

// stamp changes when one of a release's programs does.
func (r *Releases) stamp(dir string) (stamp string) {
	for _, program := range r.kind.Programs {
		path, _ := exec.LookPath(filepath.Join(dir, program))
		path, _ = filepath.EvalSymlinks(path)
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
			stamp += fmt.Sprintln(path, info.Size(), info.ModTime().UnixNano())
		}
	}
	return stamp
}

// numbers orders versions. One with a suffix, such as 1.14.0-dev, comes before the release that it leads to.
func numbers(version string) (parts []int) {
	version, suffix, _ := strings.Cut(version, "-")
	for part := range strings.SplitSeq(version, ".") {
		number, _ := strconv.Atoi(part)
		parts = append(parts, number)
	}
	return append(parts, cmp.Compare("", suffix))
}
