package sandbox

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

func (r *Rig) flipBits(pattern string) {
	for _, name := range r.objects(pattern) {
		data, err := os.ReadFile(name)
		check(r.T, err)
		data[len(data)/2] ^= 1
		// The file system's clock may not have ticked since the pack was written.
		check(r.T, errors.Join(os.WriteFile(name, data, 0o600), os.Chtimes(name, time.Time{}, time.Unix(1, 0))))
	}
}

func (r *Rig) lose(pattern string) {
	for _, name := range r.objects(pattern) {
		check(r.T, os.RemoveAll(name))
	}
}

// eachDamage runs a test on a sandbox whose one snapshot has come to harm in the store, with and without a copy in the cache.
func eachDamage(t *testing.T, test func(r *Rig, damaged string, mendable bool)) {
	for name, c := range map[string]struct {
		harm     func(*Rig)
		mendable bool
	}{
		"flipped bits":      {func(r *Rig) { r.flipBits("packs/*") }, true},
		"lost packs":        {func(r *Rig) { r.lose("packs/*") }, true},
		"lost data keys":    {func(r *Rig) { r.lose("key*") }, true},
		"damaged manifests": {func(r *Rig) { r.flipBits("snapshots/*") }, false},
		"an emptied store":  {func(r *Rig) { r.lose("*") }, false},
		"an empty cache, too": {func(r *Rig) {
			r.flipBits("packs/*")
			check(r.T, os.RemoveAll(filepath.Join(r.Config.DataDir, "cache")))
		}, false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := running(t)
				first, err := r.Snapshots.take(t.Context(), snapshot.Info{Kind: snapshot.Rolling})
				check(t, errors.Join(err, r.Snapshots.Scrub(t.Context())))
				if c.harm(r); r.Restore(first.ID) == nil {
					t.Fatal("the snapshot took no harm")
				}
				test(r, first.ID, c.mendable)
			})
		})
	}
}

func TestPauseDoesNotBuildOnDamage(t *testing.T) {
	eachDamage(t, func(r *Rig, _ string, _ bool) {
		paused, err := r.Pauser.Pause(r.Context(), snapshot.Info{Kind: snapshot.Pause})
		pass(0)
		check(r.T, errors.Join(err, r.Restore(paused.Snapshot)))
	})
}

func TestScrubStoresAgainWhatTheNodeStillHas(t *testing.T) {
	eachDamage(t, func(r *Rig, damaged string, mendable bool) {
		pass(7 * time.Hour)
		check(r.T, r.Snapshots.Scrub(r.Context()))
		head := r.Record().Head
		if check(r.T, r.Restore(head)); (head == damaged) != mendable {
			r.Errorf("the head went from %s to %s", damaged, head)
		}
	})
}

func TestScrubKeepsToItsRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := running(t)
		_, err := r.Snapshots.take(t.Context(), snapshot.Info{Kind: snapshot.Rolling})
		check(t, err)
		round := func() time.Duration { // by the bubble's clock
			began := time.Now()
			check(t, r.Snapshots.Scrub(t.Context()))
			return time.Since(began)
		}
		if first, second := round(), round(); first < time.Duration(len(r.machine.memory))*time.Second/scrubRate || second != 0 {
			t.Errorf("the first round took %v, and the second, which has nothing to read, %v", first, second)
		}
	})
}
