package refill

import (
	"slices"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/control/pool"
)

// rolling returns a pool of 2 that leads to build "new". A slot's name is its build and a digit.
func rolling(stages map[string]cluster.Stage) (*pool.Overview, *pool.Pool) {
	plain := &pool.Pool{Kind: pool.Kind{Tenant: "t", PoolName: "p", Revision: "job"}, Warm: 2, Job: &nomad.Job{ParameterizedJob: &nomad.ParameterizedJobConfig{MetaOptional: []string{pool.BuildMeta}}}}
	s := &pool.Overview{Pools: map[cluster.JobID]*pool.Pool{{Tenant: "t", Name: "p"}: plain.OfBuild("new")}, Slots: map[cluster.JobID]*pool.Slot{}}
	for name, stage := range stages {
		sl := &pool.Slot{Kind: plain.OfBuild(name[:3]).Kind, ID: cluster.JobID{Tenant: "t", Name: "p/" + name}, Stage: stage, Job: &nomad.JobListStub{CreateIndex: uint64(name[3])}}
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
		s, _ := rolling(test.slots)
		if surplus, refills := planOf(idleRefiller(), s); !slices.Equal(surplus, test.surplus) || refills != test.refills {
			t.Errorf("%s: surplus %q and %d refills, want %q and %d", name, surplus, refills, test.surplus, test.refills)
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
	p.Revision, p.Build, p.Unresolved = p.JobRevision(), "", true
	if surplus, refills := planOf(idleRefiller(), s); len(surplus)+refills > 0 {
		t.Errorf("surplus %v and refills %v", surplus, refills)
	}
}
