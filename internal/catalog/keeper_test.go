package catalog

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"
)

func TestKeeperFollowsThePoolsJob(t *testing.T) {
	n := newTenancy(t)
	c := n.replica()
	n.background(c.Watch)
	n.background(func(ctx context.Context) { c.Keep(ctx, n.name, nil) })
	for _, test := range []struct {
		variables []string
		size      int
	}{{nil, 2}, {[]string{"size = 5"}, 5}, {[]string{"size = 1"}, 1}, {[]string{"size = 3", `template = "slim"`}, 3}} {
		n.register(n.parsePool(test.variables...))
		p := must(n.choose(Order{}))(t)
		eventually(t, fmt.Sprint("the pool to follow ", test.variables), func() bool {
			slots := n.slotJobs()
			for _, job := range slots {
				if kindOf(job) != p.kind {
					return false
				}
			}
			return len(slots) == test.size
		})
	}
	_, _, err := server.root.Jobs().Deregister(defaultPool, false, write(t.Context(), n.name))
	check(t, err)
	eventually(t, "a stopped pool to lose its slots", func() bool { return len(n.slotJobs()) == 0 })
}

func TestOneReplicaHoldsTheLockAndHandsItOn(t *testing.T) {
	n := newTenancy(t)
	var holding [2]atomic.Bool
	var stop [2]func()
	for i := range holding {
		c := n.replica()
		stop[i] = n.background(func(ctx context.Context) {
			c.withLock(ctx, n.name, func(ctx context.Context) {
				if holding[i].Store(true); holding[1-i].Load() {
					t.Error("both replicas hold the lock")
				}
				<-ctx.Done()
				holding[i].Store(false)
			})
		})
	}
	eventually(t, "a holder", func() bool { return holding[0].Load() || holding[1].Load() })
	first := 0
	if holding[1].Load() {
		first = 1
	}
	stop[first]()
	eventually(t, "the other to take over", holding[1-first].Load)
}

type fakeSets struct {
	stored []string
	down   error
}

func (f *fakeSets) DeleteHeaderSet(_ context.Context, _, id string) error {
	if f.down == nil {
		f.stored = slices.DeleteFunc(f.stored, func(s string) bool { return s == id })
	}
	return f.down
}

func (f *fakeSets) TokenKey(context.Context, string) ([]byte, error) { return make([]byte, 32), f.down }

func (f *fakeSets) DeleteSecret(ctx context.Context, tenant, name string) error {
	return f.DeleteHeaderSet(ctx, tenant, name)
}

func (f *fakeSets) HeaderSetsBefore(context.Context, string, time.Time) ([]string, error) {
	return slices.Clone(f.stored), f.down
}

func TestKeeperRemovesWhatAnEndedSandboxLeaves(t *testing.T) {
	n := newTenancy(t)
	c, ctx := n.replica(), t.Context()
	must(CreateKey(ctx, server.root, n.name, "ci"))(t)
	must(c.keys.poll(ctx, 0))(t)
	sets := &fakeSets{stored: []string{"used", "stray"}}
	k := newKeeper(c, sets)
	k.swept = time.Now().Add(-2 * sweepEvery)
	r, _, err := n.once(c, "body")
	check(t, err)
	check(t, c.Update(ctx, n.name, r.ID, func(r *Record) { r.Egress.HeaderSets = []string{"used"} }))
	wantLeft := func(variables int, stored ...string) {
		t.Helper()
		left, _, err := server.root.Variables().List(query(ctx, n.name))
		left = slices.DeleteFunc(left, func(v *nomad.VariableMetadata) bool {
			return strings.HasPrefix(v.Path, journalPrefix) || strings.HasPrefix(v.Path, ledgerPrefix)
		})
		if check(t, err); len(left) != variables || !slices.Equal(sets.stored, stored) {
			t.Fatalf("left are %s and the header sets %q, want %d and %q", encode(left), sets.stored, variables, stored)
		}
	}

	check(t, k.round(ctx))
	wantLeft(3, "used")

	n.node.sandboxes.Clear()
	sets.down = errors.New("sealed")
	if err := k.round(ctx); !errors.Is(err, sets.down) {
		t.Errorf("round gave %v", err)
	}
	wantLeft(3, "used")

	sets.down = nil
	check(t, k.round(ctx))
	wantLeft(1)
}

func TestKeeperDestroysAClaimThatNeverGotItsRecord(t *testing.T) {
	n := newTenancy(t)
	c := n.replica()
	k := newKeeper(c, nil)
	recorded, orphan := n.sandbox(), n.sandbox()
	// Another replica writes it, so that the keeper has not seen it.
	check(t, n.replica().Insert(t.Context(), recorded))
	s := &survey{slots: map[jobID]*slot{}}
	for _, r := range []Record{recorded, orphan} {
		id := jobID{n.name, r.ID}
		s.slots[id] = &slot{kind: kind{tenant: n.name}, id: id, stage: stageClaimed, allocID: r.AllocID, nodeID: "n1", sandboxID: r.ID}
	}

	k.stages.begin()
	check(t, k.destroyUnrecorded(t.Context(), s))
	must(n.node.Get(t.Context(), orphan.ID))(t)

	k.turnBack(recordGrace)
	check(t, k.destroyUnrecorded(t.Context(), s))
	n.wantSandboxes(recorded.ID)
}

// turnBack makes all that the keeper has seen older.
func (k *keeper) turnBack(d time.Duration) {
	for key, first := range k.stages.current {
		k.stages.current[key] = first.Add(-d)
	}
}

var testPool = &pool{kind: kind{"t", "p", "new"}, warm: 2}

// surveyOf returns testPool with slots of the given stages. A name says who made the slot.
func surveyOf(stages map[string]stage) *survey {
	s := &survey{pools: map[jobID]*pool{{"t", "p"}: testPool}, slots: map[jobID]*slot{}}
	for name, stage := range stages {
		sl := &slot{kind: testPool.kind, id: jobID{"t", "p/" + name}, stage: stage, job: &nomad.JobListStub{}}
		if name[0] != 'd' {
			sl.revision = "other"
		}
		s.slots[sl.id] = sl
	}
	return s
}

func planOf(k *keeper, s *survey) (surplus []string, refills int) {
	k.stages.begin()
	slots, counts := k.plan(s)
	for _, sl := range slots {
		surplus = append(surplus, sl.id.name[len("p/"):])
	}
	slices.Sort(surplus)
	return surplus, counts[testPool]
}

func TestPlan(t *testing.T) {
	for name, test := range map[string]struct {
		slots   map[string]stage
		surplus []string
		refills int
	}{
		"claimed slots are replaced": {map[string]stage{"d1": stageClaimed, "d2": stageClaiming, "d3": stageEnding, "d4": stageWarm}, nil, 1},
		"slots on their way count":   {map[string]stage{"d1": stageUnplaced, "d2": stageSilent}, nil, 0},
		"a lost node's slots do not": {map[string]stage{"d1": stageStranded, "d2": stageWarm}, nil, 1},
		"the least ready go first":   {map[string]stage{"d1": stageUnplaced, "d2": stageWarm, "d3": stageStarting, "d4": stagePreparing}, []string{"d1", "d3"}, 0},
		"an old revision's go unless claimed": {
			map[string]stage{"old1": stageWarm, "old2": stageClaimed, "old3": stageClaiming}, []string{"old1"}, 2},
		"a create's own slots are spared": {
			map[string]stage{"d1": stageWarm, "d2": stageWarm, "dispatch-cold-1": stageStarting, "custom-1": stagePreparing}, nil, 0},
		"a create that waits for room comes first": {map[string]stage{"custom-1": stageUnplaced}, nil, 0},
	} {
		surplus, refills := planOf(newKeeper(idleCatalog(), nil), surveyOf(test.slots))
		if !slices.Equal(surplus, test.surplus) || refills != test.refills {
			t.Errorf("%s: surplus %q and %d refills, want %q and %d", name, surplus, refills, test.surplus, test.refills)
		}
	}
}

func TestSlotsOfADeadCreateAreRemovedInTheEnd(t *testing.T) {
	k, s := newKeeper(idleCatalog(), nil), surveyOf(map[string]stage{"custom-1": stageUnplaced, "custom-2": stageWarm})
	planOf(k, s)
	k.turnBack(orderGrace)
	if surplus, _ := planOf(k, s); len(surplus) != 2 {
		t.Errorf("surplus = %q, want both", surplus)
	}
}

func TestFailingPoolBacksOffUntilASlotWorks(t *testing.T) {
	k := newKeeper(idleCatalog(), nil)
	var pauses []time.Duration
	for range 8 {
		pauses = append(pauses, k.backOff(testPool.kind))
	}
	if pauses[1] != 2*pauses[0] || pauses[7] != maxBackoff {
		t.Errorf("pauses = %v", pauses)
	}
	wantRefills := func(when string, slots map[string]stage, want int) {
		t.Helper()
		s := surveyOf(slots)
		k.noteFailures(t.Context(), s)
		if _, got := planOf(k, s); got != want {
			t.Errorf("%s: %d refills, want %d", when, got, want)
		}
	}
	wantRefills("during the pause", nil, 0)
	k.backoffs[testPool.kind] = backoff{pause: maxBackoff}
	wantRefills("after the pause", nil, 1)
	wantRefills("during the trial", map[string]stage{"d1": stagePreparing}, 0)
	wantRefills("after a slot worked", map[string]stage{"d1": stageClaimed}, 2)
}

func TestWarmSlotsAreGivenUpOnlyIfThatIsEnough(t *testing.T) {
	spares := []*slot{{allocID: "a"}, {allocID: "b"}, {allocID: "c"}}
	held := map[string]size{"a": {200, 512}, "b": {200, 512}, "c": {200, 1024}}
	for need, want := range map[size]int{{100, 100}: 0, {200, 1100}: 1, {200, 1200}: 2, {700, 200}: 3, {200, 2200}: 0} {
		if got := pickVictims(spares, held, size{100, 100}, need); len(got) != want {
			t.Errorf("for %+v, %d slots are given up, want %d", need, len(got), want)
		}
	}
}

// idleCatalog knows of nothing, and has nobody to ask.
func idleCatalog() *Catalog { return New(nil, nil, nil, slog.New(slog.DiscardHandler)) }
