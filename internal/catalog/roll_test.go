package catalog

import (
	"slices"
	"strings"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

// rolling returns a pool of 2 that leads to build "new". A slot's name is its build and a digit.
func rolling(stages map[string]stage) (*survey, *pool) {
	plain := &pool{kind: kind{"t", "p", "job"}, warm: 2, job: &nomad.Job{ParameterizedJob: &nomad.ParameterizedJobConfig{MetaOptional: []string{buildMeta}}}}
	s := &survey{pools: map[jobID]*pool{{"t", "p"}: plain.ofBuild("new")}, slots: map[jobID]*slot{}}
	for name, stage := range stages {
		sl := &slot{kind: plain.ofBuild(name[:3]).kind, id: jobID{"t", "p/" + name}, stage: stage, job: &nomad.JobListStub{CreateIndex: uint64(name[3])}}
		s.slots[sl.id] = sl
	}
	return s, s.pools[jobID{"t", "p"}]
}

func TestOldSlotsGoAsNewOnesTurnWarm(t *testing.T) {
	for name, test := range map[string]struct {
		slots   map[string]stage
		surplus []string
		refills int
	}{
		"at first":          {map[string]stage{"old1": stageWarm, "old2": stageWarm}, nil, 2},
		"new ones booting":  {map[string]stage{"old1": stageWarm, "old2": stageWarm, "new1": stagePreparing, "new2": stageStarting}, nil, 0},
		"one is warm":       {map[string]stage{"old1": stageWarm, "old2": stageWarm, "new1": stageWarm, "new2": stagePreparing}, []string{"old2"}, 0},
		"both are warm":     {map[string]stage{"old1": stageWarm, "new1": stageWarm, "new2": stageWarm}, []string{"old1"}, 0},
		"an old one boots":  {map[string]stage{"old1": stageWarm, "old2": stagePreparing}, []string{"old2"}, 2},
		"three builds":      {map[string]stage{"mid1": stageWarm, "old1": stageWarm, "old2": stageWarm}, []string{"old2"}, 2},
		"an old one in use": {map[string]stage{"old1": stageClaimed, "new1": stageWarm, "new2": stageWarm}, nil, 0},
	} {
		s, p := rolling(test.slots)
		k := newKeeper(idleCatalog(), nil)
		surplus, _ := planOf(k, s)
		if _, refills := k.plan(s); !slices.Equal(surplus, test.surplus) || refills[p] != test.refills {
			t.Errorf("%s: surplus %q and %d refills, want %q and %d", name, surplus, refills[p], test.surplus, test.refills)
		}
	}
}

func TestOldSlotsMakeWayOneAtATimeInAFullCluster(t *testing.T) {
	s, _ := rolling(map[string]stage{"old1": stageWarm, "old2": stageWarm, "new1": stageUnplaced, "new2": stageUnplaced})
	k := newKeeper(idleCatalog(), nil)
	for round, want := range [][]string{nil, {"old2"}, nil} {
		if surplus, _ := planOf(k, s); !slices.Equal(surplus, want) {
			t.Errorf("round %d gives up %q, want %q", round, surplus, want)
		}
		k.turnBack(time.Minute)
	}
}

func TestSlotsStayWhileTheStoreIsAway(t *testing.T) {
	s, p := rolling(map[string]stage{"old1": stageWarm})
	p.revision, p.build, p.unresolved = p.jobRevision(), "", true
	k := newKeeper(idleCatalog(), nil)
	k.stages.begin()
	if surplus, refills := k.plan(s); len(surplus)+len(refills) > 0 {
		t.Errorf("surplus %v and refills %v", surplus, refills)
	}
}

func TestAPoolMustAcceptTheBuildsMeta(t *testing.T) {
	p := &pool{warm: 2, job: &nomad.Job{ParameterizedJob: &nomad.ParameterizedJobConfig{}}}
	if _, err := p.ofBuild("new").serve(Shape{}); err == nil || !strings.Contains(err.Error(), `meta_optional = ["yurt_build"]`) {
		t.Errorf("got %v", err)
	}
}

func TestOneReplicaStartsABuild(t *testing.T) {
	n, id := newTenancy(t), snapshot.NewBuildID()
	var second error
	for range 2 {
		check(t, n.replica().StartingBuild(t.Context(), n.name, id, func() error {
			second = n.replica().StartingBuild(t.Context(), n.name, id, func() error { return nil })
			return nil
		}))
		if fault.CodeOf(second) != fault.Conflict {
			t.Errorf("the second got %v", second)
		}
	}
}

func TestKeeperDeletesTheLoginOfADeadReplicasBuild(t *testing.T) {
	const ofDead, ofAlive, forged = snapshot.LoginPrefix + "dead", snapshot.LoginPrefix + "alive", "github"
	n, sets := newTenancy(t), &fakeSets{stored: []string{ofDead, ofAlive, forged}}
	shelf := must(snapshot.Open(t.Context(), t.TempDir()))(t).Shelf(n.name)
	ids := map[string]string{}
	for login, age := range map[string]time.Duration{ofDead: 2 * snapshot.BuildLease, ofAlive: 0, forged: 2 * snapshot.BuildLease} {
		ids[login] = snapshot.NewBuildID()
		check(t, shelf.PutRecord(t.Context(), snapshot.Record{ID: ids[login], Tenant: n.name, Status: snapshot.Building, Login: login, Beat: time.Now().Add(-age)}))
	}
	c := newCollector(n.replica())
	c.secrets = sets
	check(t, c.endAbandoned(t.Context(), shelf))
	dead, _, _ := shelf.Record(t.Context(), ids[ofDead])
	alive, _, _ := shelf.Record(t.Context(), ids[ofAlive])
	if !slices.Equal(sets.stored, []string{ofAlive, forged}) || dead.Status != snapshot.Failed || dead.Login != "" || alive.Status != snapshot.Building {
		t.Errorf("it left %q, %+v and %+v", sets.stored, dead, alive)
	}
}
