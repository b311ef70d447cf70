package refill

import (
	"maps"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/control/pool"
)

// Slots are claimed and made while a round lists the cluster. Its count must have each once.
func TestARoundCountsWhatHappenedMeanwhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		filler := NewFiller(&Filler{})
		count := func(s *pool.Overview, want ...string) {
			t.Helper()
			_, orders := idleRefiller().plan(s)
			filler.count(s, orders)
			if got := slices.Sorted(maps.Keys(filler.stocks[testPoolID].slots)); !slices.Equal(got, want) {
				t.Errorf("the stock is %q, want %q", got, want)
			}
		}
		made := func(name string) { filler.stocks[testPoolID].slots[name] = stocked{made: time.Now()} }
		count(overviewOf(nil))
		made("p/d-purged")
		time.Sleep(time.Second)

		s := overviewOf(map[string]cluster.Stage{"d-warm": cluster.StageWarm, "d-claimed": cluster.StageWarm, "d-used": cluster.StageClaimed})
		for _, name := range []string{"p/d-used", "p/d-late", "p/d-late-claimed"} {
			made(name)
		}
		filler.noteClaim(pool.Claim{Pool: testPoolID, Job: "p/d-claimed"})
		filler.noteClaim(pool.Claim{Pool: testPoolID, Job: "p/d-late-claimed"})
		count(s, "p/d-late", "p/d-warm")

		time.Sleep(time.Second)
		if count(overviewOf(nil)); len(filler.claims) > 0 {
			t.Errorf("it still remembers %v", filler.claims)
		}
	})
}

func TestABurstOfCreatesPutsTheRefillOffForALimitedTime(t *testing.T) {
	const gap = SettleFor / 10
	for claims, want := range map[int]time.Duration{1: SettleFor, 20: 19*gap + SettleFor, 500: burstFor} {
		synctest.Test(t, func(t *testing.T) {
			filler, began := NewFiller(&Filler{}), time.Now()
			var creates sync.WaitGroup
			defer creates.Wait()
			creates.Go(func() {
				for range claims {
					filler.noteClaim(pool.Claim{})
					time.Sleep(gap)
				}
			})
			synctest.Wait()
			if err := filler.AwaitLull(t.Context()); err != nil || time.Since(began) != want {
				t.Errorf("with %d claims it waited %s, want %s: %v", claims, time.Since(began), want, err)
			}
		})
	}
}

func TestCrowdedNodes(t *testing.T) {
	hosts := map[string]cluster.Host{"a": {Up: true}, "b": {Up: true}, "down": {}}
	st := &stock{slots: map[string]stocked{"1": {nodeID: "a"}, "2": {nodeID: "b"}, "3": {nodeID: "b"}, "4": {nodeID: "down"}, "5": {}}}
	for name, test := range map[string]struct {
		nodes nodeCensus
		floor int
		want  []string
	}{
		"every node has a slot":      {nodeCensus{open: 2}, 0, []string{"b"}},
		"another has none":           {nodeCensus{open: 3}, 0, []string{"b", "a"}},
		"that one is not ready":      {nodeCensus{3, []string{"c"}}, 0, []string{"b"}},
		"that one has taken no more": {nodeCensus{open: 3}, 1, []string{"b"}},
	} {
		st.floor = floor{test.floor, time.Now().Add(time.Hour)}
		if got := st.crowded(hosts, test.nodes); !slices.Equal(got, test.want) {
			t.Errorf("%s: crowded are %q, want %q", name, got, test.want)
		}
	}
}
