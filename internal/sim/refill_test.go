package sim

import (
	"context"
	"maps"
	"runtime/debug"
	"slices"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/control/sandboxes"
	"github.com/yurt-sandbox/yurt/internal/needs"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

// refillCost is all that every replica and node did while some creates were made and their slots replaced.
type refillCost struct {
	calls, items int
	// slowest is the longest time from a create's answer until Nomad had placed the next slot.
	slowest time.Duration
}

const refills = 4

// follower returns the replica that does not lead, whose creates the leader has to hear of through Nomad.
func (w *world) follower() *replica {
	defer w.lock()()
	return w.replicas[slices.IndexFunc(w.replicas, func(r *replica) bool { return r.name != w.nomad.lockHolder })]
}

// refill takes the pool's one slot through a replica, and returns how long it was until the next was placed.
func (w *world) refill(through *replica) time.Duration {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	unlock := w.lock()
	before := w.result.Counts[slotPlaced]
	unlock()
	created, err := through.plane.Sandboxes.Create(ctx, caller, sandboxes.CreateRequest{})
	if err != nil || created.ColdReason != "" {
		w.fail("the create was not warm: %q, %v", created.ColdReason, err)
	}
	answered := time.Now()
	w.must(w.await(ctx, func() bool { return w.result.Counts[slotPlaced] > before }))
	return time.Since(answered)
}

// measureRefills counts in the gap between what the leader does by the clock, every 5 seconds.
// So a round or a list that a refill waits for or causes is counted.
func measureRefills(t *testing.T, nodes, sandboxes int) (cost refillCost) {
	playStory(t, func(w *world) {
		w.latency = time.Millisecond
		w.addCrowd(nodes-len(w.machines), sandboxes)
	}, func(w *world) {
		time.Sleep(6500 * time.Millisecond)
		unlock := w.lock()
		before := maps.Clone(w.result.Counts)
		unlock()
		for range refills {
			cost.slowest = max(cost.slowest, w.refill(w.follower()))
			time.Sleep(6 * wait.Glance) // for the slot to turn warm
		}
		defer w.lock()()
		cost.calls, cost.items = w.result.Counts["call"]-before["call"], w.result.Counts[itemListed]-before[itemListed]
		if made := w.result.Counts[slotPlaced]; made != poolSize+refills {
			w.broken("%d creates have led to %d slots", refills, made)
		}
	})
	t.Logf("%d refills among %d nodes and %d sandboxes: %d calls, %d items listed, at most %s", refills, nodes, sandboxes, cost.calls, cost.items, cost.slowest)
	return cost
}

func TestARefillCostsNoMoreInALargeCluster(t *testing.T) {
	needs.Long(t, "lists 100,000 sandboxes several times")
	defer debug.SetGCPercent(debug.SetGCPercent(100))
	small, large := measureRefills(t, 10, 1000), measureRefills(t, 1000, 100_000)
	if large.calls > small.calls || large.items > small.items || large.slowest > small.slowest {
		t.Errorf("among 1,000 nodes the cost is %+v, and among 10 it is %+v", large, small)
	}
	// A small cluster is listed in full at each change, which would leave room for a list of all nodes.
	if large.calls+large.items >= 1000 {
		t.Errorf("the cost of %+v is as much as a look at each node", large)
	}
}

// A node that does not answer holds each round up for seconds, so here the rounds' lists are long out of date when they are used.
func TestRefillsNeitherWaitForASlowRoundNorAddToIt(t *testing.T) {
	playStory(t, func(w *world) {
		w.latency = time.Millisecond
		w.addCrowd(1, 0)
		w.crowd.delay = cluster.AnswerTimeout / 2
	}, func(w *world) {
		time.Sleep(4 * w.crowd.delay)
		const creates = 20
		for range creates {
			if took := w.refill(w.follower()); took > w.crowd.delay/10 {
				w.fail("a refill took %s", took)
			}
			time.Sleep(time.Second)
		}
		time.Sleep(4 * w.crowd.delay)
		defer w.lock()()
		if made := w.result.Counts[slotPlaced]; made != poolSize+creates {
			w.broken("%d creates have led to %d slots", creates, made)
		}
	})
}
