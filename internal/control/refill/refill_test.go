package refill

import (
	"slices"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/control/pool"
)

var testPool = &pool.Pool{Kind: pool.Kind{Tenant: "t", PoolName: "p", Revision: "new"}, Warm: 2}

var testPoolID = cluster.JobID{Tenant: "t", Name: "p"}

// overviewOf returns testPool with slots of the given stages. A name says who made the slot.
func overviewOf(stages map[string]cluster.Stage) *pool.Overview {
	s := &pool.Overview{Began: time.Now(), Pools: map[cluster.JobID]*pool.Pool{testPoolID: testPool}, Slots: map[cluster.JobID]*pool.Slot{}}
	for name, stage := range stages {
		sl := &pool.Slot{Kind: testPool.Kind, ID: cluster.JobID{Tenant: "t", Name: "p/" + name}, Stage: stage, Job: &nomad.JobListStub{}}
		if name[0] != 'd' {
			sl.Revision = "other"
		}
		s.Slots[sl.ID] = sl
	}
	return s
}

func planOf(k *Refiller, s *pool.Overview) (surplus []string, refills int) {
	k.Stages.Begin()
	slots, orders := k.plan(s)
	for _, sl := range slots {
		surplus = append(surplus, sl.ID.Name[len("p/"):])
	}
	slices.Sort(surplus)
	filler := NewFiller(&Filler{})
	filler.count(s, orders)
	return surplus, filler.stocks[testPoolID].lack()
}

func TestPlan(t *testing.T) {
	for name, test := range map[string]struct {
		slots   map[string]cluster.Stage
		surplus []string
		refills int
	}{
		"claimed slots are replaced": {map[string]cluster.Stage{"d1": cluster.StageClaimed, "d2": cluster.StageClaiming, "d3": cluster.StageEnding, "d4": cluster.StageWarm}, nil, 1},
		"slots on their way count":   {map[string]cluster.Stage{"d1": cluster.StageUnplaced, "d2": cluster.StageSilent}, nil, 0},
		"a lost node's slots do not": {map[string]cluster.Stage{"d1": cluster.StageStranded, "d2": cluster.StageWarm}, nil, 1},
		"the least ready go first":   {map[string]cluster.Stage{"d1": cluster.StageUnplaced, "d2": cluster.StageWarm, "d3": cluster.StageStarting, "d4": cluster.StagePreparing}, []string{"d1", "d3"}, 0},
		"an old revision's go unless claimed": {
			map[string]cluster.Stage{"old1": cluster.StageWarm, "old2": cluster.StageClaimed, "old3": cluster.StageClaiming}, []string{"old1"}, 2},
		"a create's own slots are spared": {
			map[string]cluster.Stage{"d1": cluster.StageWarm, "d2": cluster.StageWarm, "dispatch-cold-1": cluster.StageStarting, "custom-1": cluster.StagePreparing}, nil, 0},
		"a create that waits for room comes first": {map[string]cluster.Stage{"custom-1": cluster.StageUnplaced}, nil, 0},
	} {
		surplus, refills := planOf(idleRefiller(), overviewOf(test.slots))
		if !slices.Equal(surplus, test.surplus) || refills != test.refills {
			t.Errorf("%s: surplus %q and %d refills, want %q and %d", name, surplus, refills, test.surplus, test.refills)
		}
	}
}

func TestSlotsOfADeadCreateAreRemovedInTheEnd(t *testing.T) {
	k, s := idleRefiller(), overviewOf(map[string]cluster.Stage{"custom-1": cluster.StageUnplaced, "custom-2": cluster.StageWarm})
	planOf(k, s)
	turnBack(k, orderGrace)
	if surplus, _ := planOf(k, s); len(surplus) != 2 {
		t.Errorf("surplus = %q, want both", surplus)
	}
}

func TestFailingPoolBacksOffUntilASlotWorks(t *testing.T) {
	k := idleRefiller()
	var pauses []time.Duration
	for range 8 {
		pauses = append(pauses, k.backOff(testPool.Kind))
	}
	if pauses[1] != 2*pauses[0] || pauses[7] != maxBackoff {
		t.Errorf("pauses = %v", pauses)
	}
	wantRefills := func(when string, slots map[string]cluster.Stage, want int) {
		t.Helper()
		s := overviewOf(slots)
		k.noteFailures(t.Context(), s)
		if _, got := planOf(k, s); got != want {
			t.Errorf("%s: %d refills, want %d", when, got, want)
		}
	}
	wantRefills("during the pause", nil, 0)
	k.backoffs[testPool.Kind] = retry{}
	wantRefills("after the pause", nil, 1)
	wantRefills("during the trial", map[string]cluster.Stage{"d1": cluster.StagePreparing}, 0)
	wantRefills("after a slot worked", map[string]cluster.Stage{"d1": cluster.StageClaimed}, 2)
}

// idleRefiller knows of nothing, and has nobody to ask.
func idleRefiller() *Refiller { return &Refiller{Nodes: cluster.NewNodes(nil, nil, nil)} }

// turnBack makes every slot that it has seen older.
func turnBack(rf *Refiller, d time.Duration) {
	later := rf.Stages.Time().Add(d)
	rf.Stages.Now = func() time.Time { return later }
}
