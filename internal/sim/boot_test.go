package sim

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/internal/control/pool"
	"github.com/yurt-sandbox/yurt/internal/control/sandboxes"
	"github.com/yurt-sandbox/yurt/internal/spec"
)

// clientPatience is how long E2B's SDKs wait for a create.
const clientPatience = time.Minute

// playSlowBoots plays a story in which each boot takes that long, once the pool is warm. No slot but the pool's may be left of it.
func playSlowBoots(t *testing.T, bootTime time.Duration, story func(*world)) {
	playStory(t, func(*world) {}, func(w *world) {
		time.Sleep(10 * time.Second)
		w.change(func() { w.bootTime = bootTime })
		story(w)
		w.checkNothingIsLeft(nil)
	})
}

// createOdd asks for a size that no pool has, and so no node has booted.
func (w *world) createOdd(through, diskMiB int, patience time.Duration) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	_, err := w.replicas[through%len(w.replicas)].plane.Sandboxes.Create(ctx, caller, sandboxes.CreateRequest{DiskMiB: spec.MinDiskMiB + diskMiB})
	return err
}

func (w *world) wantBoots(when string, running int) {
	defer w.lock()()
	if got := w.result.Counts[bootBegun] - w.result.Counts[bootEnded]; got != running {
		w.broken("%s, %d boots are running, want %d", when, got, running)
	}
}

func TestARetryJoinsTheBootThatItsCreateLeft(t *testing.T) {
	// With the longer pause, the boot ends while no create waits.
	for pause, want := range map[time.Duration]int{time.Second: 3, 2 * time.Minute: 2} {
		playSlowBoots(t, 150*time.Second, func(w *world) {
			tries := 1
			for ; w.createOdd(tries, 0, clientPatience) != nil && tries < 10; tries++ {
				time.Sleep(pause)
			}
			defer w.lock()()
			if boots := w.result.Counts[bootBegun]; tries != want || boots != 1 {
				w.broken("with pauses of %s it took %d tries and %d boots, want %d and 1", pause, tries, boots, want)
			}
		})
	}
}

func TestOfManyCreatesThatLeaveOneBootStays(t *testing.T) {
	playSlowBoots(t, 150*time.Second, func(w *world) {
		var creates sync.WaitGroup
		for i := range 12 {
			creates.Go(func() { _ = w.createOdd(i, 0, clientPatience) })
		}
		creates.Wait()
		time.Sleep(30 * time.Second)
		w.wantBoots("after all have left", len(w.machines))
		defer w.lock()()
		if boots, slots := w.result.Counts[bootBegun], len(w.nomad.listAllocs(func(a *alloc) bool { return !a.over() })); boots != len(w.machines) || slots != poolSize+boots {
			w.broken("%d boots have begun, and %d slots are left", boots, slots)
		}
	})
}

// These boots never end, and no quota counts them.
func TestATenantLeavesFewBootsAndNotForEver(t *testing.T) {
	playSlowBoots(t, 24*time.Hour, func(w *world) {
		for size := range 3 * pool.MaxLeftBoots {
			_ = w.createOdd(size, size, time.Second)
		}
		time.Sleep(30 * time.Second)
		w.wantBoots("after many creates have left", pool.MaxLeftBoots)
		time.Sleep(spec.MaxCreateTime)
		w.wantBoots("after the time limit", 0)
	})
}
