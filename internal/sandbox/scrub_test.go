package sandbox

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

func (r *keyRig) flipBits(pattern string) {
	for _, name := range r.stored(pattern) {
		data, err := os.ReadFile(name)
		check(r.T, err)
		data[len(data)/2] ^= 1
		// The file system's clock may not have ticked since the pack was written.
		check(r.T, errors.Join(os.WriteFile(name, data, 0o600), os.Chtimes(name, time.Time{}, time.Unix(1, 0))))
	}
}

func (r *keyRig) lose(pattern string) {
	for _, name := range r.stored(pattern) {
		check(r.T, os.RemoveAll(name))
	}
}

// eachDamage runs a test on a sandbox whose one snapshot has come to harm in the store, with and without a copy in the cache.
func eachDamage(t *testing.T, test func(r *keyRig, damaged string, mendable bool)) {
	for name, c := range map[string]struct {
		harm     func(*keyRig)
		mendable bool
	}{
		"flipped bits":        {func(r *keyRig) { r.flipBits("packs/*") }, true},
		"lost packs":          {func(r *keyRig) { r.lose("packs/*") }, true},
		"lost data keys":      {func(r *keyRig) { r.lose("key*") }, true},
		"damaged manifests":   {func(r *keyRig) { r.flipBits("snapshots/*") }, false},
		"an emptied store":    {func(r *keyRig) { r.lose("*") }, false},
		"an empty cache, too": {func(r *keyRig) { r.flipBits("packs/*"); check(r.T, os.RemoveAll(filepath.Join(r.dataDir, "cache"))) }, false},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T) {
				r := newKeyRig(t, "pool")
				r.checkKey()
				first, err := r.snapshot(t.Context(), snapshot.Info{Kind: snapshot.Rolling})
				check(t, errors.Join(err, r.scrub(t.Context())))
				if c.harm(r); r.restore(first.ID) == nil {
					t.Fatal("the snapshot took no harm")
				}
				test(r, first.ID, c.mendable)
			})
		})
	}
}

func TestPauseDoesNotBuildOnDamage(t *testing.T) {
	eachDamage(t, func(r *keyRig, _ string, _ bool) {
		paused, err := r.host.Pause(r.Context(), nodeapi.PauseRequest{ID: r.id, Kind: snapshot.Pause})
		pass(0)
		check(r.T, errors.Join(err, r.restore(paused.Snapshot)))
	})
}

func TestScrubStoresAgainWhatTheNodeStillHas(t *testing.T) {
	eachDamage(t, func(r *keyRig, damaged string, mendable bool) {
		pass(7 * time.Hour)
		r.host.scrub(r.Context())
		head := r.current().Head
		if check(r.T, r.restore(head)); (head == damaged) != mendable {
			r.Errorf("the head went from %s to %s", damaged, head)
		}
	})
}

func TestScrubKeepsToItsRate(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		r := newKeyRig(t, "pool")
		r.checkKey()
		_, err := r.snapshot(t.Context(), snapshot.Info{Kind: snapshot.Rolling})
		check(t, err)
		round := func() time.Duration { // by the bubble's clock
			began := time.Now()
			check(t, r.scrub(t.Context()))
			return time.Since(began)
		}
		if first, second := round(), round(); first < time.Duration(len(r.vm.memory))*time.Second/scrubRate || second != 0 {
			t.Errorf("the first round took %v, and the second, which has nothing to read, %v", first, second)
		}
	})
}
