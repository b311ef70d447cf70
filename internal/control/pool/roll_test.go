package pool

import (
	"slices"
	"strings"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/spec"
)

// rolling returns a pool of 2 that leads to build "new". A slot's name is its build and a digit.
func rolling(stages map[string]cluster.Stage) (*Survey, *Pool) {
	plain := &Pool{Kind: Kind{"t", "p", "job"}, Warm: 2, job: &nomad.Job{ParameterizedJob: &nomad.ParameterizedJobConfig{MetaOptional: []string{buildMeta}}}}
	s := &Survey{Pools: map[cluster.JobID]*Pool{{Tenant: "t", Name: "p"}: plain.ofBuild("new")}, Slots: map[cluster.JobID]*Slot{}}
	for name, stage := range stages {
		sl := &Slot{Kind: plain.ofBuild(name[:3]).Kind, ID: cluster.JobID{Tenant: "t", Name: "p/" + name}, Stage: stage, job: &nomad.JobListStub{CreateIndex: uint64(name[3])}}
		s.Slots[sl.ID] = sl
	}
	return s, s.Pools[cluster.JobID{Tenant: "t", Name: "p"}]
}

func TestOldSlotsGoAsNewOnesTurnWarm(t *testing.T) {
	for name, test := range map[string]struct {
		slots   map[string]cluster.Stage
		surplus []string
		refills int
	}{
		"at first":          {map[string]cluster.Stage{"old1": cluster.StageWarm, "old2": cluster.StageWarm}, nil, 2},
		"new ones booting":  {map[string]cluster.Stage{"old1": cluster.StageWarm, "old2": cluster.StageWarm, "new1": cluster.StagePreparing, "new2": cluster.StageStarting}, nil, 0},
		"one is warm":       {map[string]cluster.Stage{"old1": cluster.StageWarm, "old2": cluster.StageWarm, "new1": cluster.StageWarm, "new2": cluster.StagePreparing}, []string{"old2"}, 0},
		"both are warm":     {map[string]cluster.Stage{"old1": cluster.StageWarm, "new1": cluster.StageWarm, "new2": cluster.StageWarm}, []string{"old1"}, 0},
		"an old one boots":  {map[string]cluster.Stage{"old1": cluster.StageWarm, "old2": cluster.StagePreparing}, []string{"old2"}, 2},
		"three builds":      {map[string]cluster.Stage{"mid1": cluster.StageWarm, "old1": cluster.StageWarm, "old2": cluster.StageWarm}, []string{"old2"}, 2},
		"an old one in use": {map[string]cluster.Stage{"old1": cluster.StageClaimed, "new1": cluster.StageWarm, "new2": cluster.StageWarm}, nil, 0},
	} {
		s, p := rolling(test.slots)
		k := idleRefiller()
		surplus, _ := planOf(k, s)
		if _, refills := k.plan(s); !slices.Equal(surplus, test.surplus) || refills[p] != test.refills {
			t.Errorf("%s: surplus %q and %d refills, want %q and %d", name, surplus, refills[p], test.surplus, test.refills)
		}
	}
}

func TestOldSlotsMakeWayOneAtATimeInAFullCluster(t *testing.T) {
	s, _ := rolling(map[string]cluster.Stage{"old1": cluster.StageWarm, "old2": cluster.StageWarm, "new1": cluster.StageUnplaced, "new2": cluster.StageUnplaced})
	k := idleRefiller()
	for round, want := range [][]string{nil, {"old2"}, nil} {
		if surplus, _ := planOf(k, s); !slices.Equal(surplus, want) {
			t.Errorf("round %d gives up %q, want %q", round, surplus, want)
		}
		turnBack(k, time.Minute)
	}
}

func TestSlotsStayWhileTheStoreIsAway(t *testing.T) {
	s, p := rolling(map[string]cluster.Stage{"old1": cluster.StageWarm})
	p.Revision, p.build, p.unresolved = p.jobRevision(), "", true
	k := idleRefiller()
	k.Stages.Begin()
	if surplus, refills := k.plan(s); len(surplus)+len(refills) > 0 {
		t.Errorf("surplus %v and refills %v", surplus, refills)
	}
}

func TestAPoolMustAcceptTheBuildsMeta(t *testing.T) {
	p := &Pool{Warm: 2, job: &nomad.Job{ParameterizedJob: &nomad.ParameterizedJobConfig{}}}
	if _, err := p.ofBuild("new").serve(spec.Shape{}); err == nil || !strings.Contains(err.Error(), `meta_optional = ["yurt_build"]`) {
		t.Errorf("got %v", err)
	}
}
