package template

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want an error with %q", err, text)
	}
}

func list(t *testing.T, dir string) []string {
	t.Helper()
	files, err := os.ReadDir(dir)
	check(t, err)
	var names []string
	for _, file := range files {
		names = append(names, file.Name())
	}
	return names
}

func nothing(_, _ string) error { return nil }

func TestCallersShareOneBuild(t *testing.T) {
	const callers = 8
	c := cache{dir: t.TempDir()}
	var builds atomic.Int32
	var waiting, done sync.WaitGroup
	waiting.Add(callers - 1)
	ids := make([]string, callers)
	for i := range ids {
		done.Go(func() {
			built, err := c.ensure(t.Context(), "entry", waiting.Done, func(_, _ string) error {
				if builds.Add(1) == 1 {
					waiting.Wait()
				}
				return nil
			})
			if ids[i] = built.BuildID; err != nil {
				t.Error(err)
			}
		})
	}
	done.Wait()
	if builds.Load() != 1 || len(slices.Compact(ids)) != 1 {
		t.Errorf("%d builds gave %q", builds.Load(), ids)
	}
}

func TestFailedBuildLeavesNothing(t *testing.T) {
	released := 0
	c := cache{dir: t.TempDir(), release: func(string) error { released++; return nil }}
	_, err := c.ensure(t.Context(), "entry", func() {}, func(out, _ string) error {
		return runSteps(t.Context(), func(string) {},
			step{"writing", func() error { return os.WriteFile(filepath.Join(out, "half"), nil, 0o600) }},
			step{"finishing", func() error { return errors.New("no luck") }},
		)
	})
	wantError(t, err, "finishing: no luck")
	if left := list(t, c.dir); len(left) > 0 || released != 1 {
		t.Errorf("left %q after %d releases", left, released)
	}
}

func TestWaitingForABuildCanBeCancelled(t *testing.T) {
	c := cache{dir: t.TempDir()}
	unlock, err := c.tryLock("entry")
	check(t, err)
	defer unlock()
	ctx, cancel := context.WithCancel(t.Context())
	if _, err := c.ensure(ctx, "entry", cancel, nothing); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestAnotherFormatIsRefused(t *testing.T) {
	c := cache{dir: t.TempDir()}
	built, err := c.ensure(t.Context(), "entry", func() {}, nothing)
	check(t, err)
	check(t, os.WriteFile(filepath.Join(built.dir, manifestFile), []byte(`{"version":2}`), 0o600))
	_, err = c.ensure(t.Context(), "entry", func() {}, nothing)
	wantError(t, err, "not of format 1")
}

func TestSweepRemovesOnlyDeadBuilds(t *testing.T) {
	var released []string
	c := cache{dir: t.TempDir(), release: func(scratch string) error { released = append(released, filepath.Base(scratch)); return nil }}
	dead, live := entryName("dead"), entryName("live")
	for _, name := range []string{dead, live} {
		check(t, os.Mkdir(filepath.Join(c.dir, scratchPrefix+name), 0o700))
	}
	unlock, err := c.tryLock(live)
	check(t, err)
	check(t, c.sweep())
	unlock()
	if left := list(t, c.dir); !slices.Equal(left, []string{scratchPrefix + live}) || !slices.Equal(released, []string{scratchPrefix + dead}) {
		t.Errorf("left %q, released %q", left, released)
	}
}

func TestPrune(t *testing.T) {
	c, now := cache{dir: t.TempDir()}, time.Now()
	stays := map[string]bool{}
	add := func(name string, idle time.Duration, stay bool) {
		check(t, os.Mkdir(filepath.Join(c.dir, name), 0o700))
		check(t, os.Chtimes(filepath.Join(c.dir, name), now, now.Add(-idle)))
		stays[name] = stay
	}
	verify := func() {
		t.Helper()
		check(t, c.prune(now, []string{entryName("current")}))
		left := list(t, c.dir)
		for name, want := range stays {
			if slices.Contains(left, name) != want {
				t.Errorf("%s: stayed is %t", name, !want)
			}
		}
	}
	add(entryName("current"), 2*maxIdle, true)
	add("operators-own", 2*maxIdle, true)
	add(entryName("idle"), 2*maxIdle, false)
	add(entryName("yesterday"), 24*time.Hour, true)
	verify()

	for i := range maxEntries + 2 {
		add(entryName(fmt.Sprint("fresh", i)), time.Duration(i)*time.Second, true)
	}
	stays[entryName("yesterday")] = false
	verify()
}
