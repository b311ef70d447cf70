package control

import (
	"slices"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/internal/control/refill"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/hexid"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

func TestTheKeeperReadsATagOnlyWhenItMayHaveMoved(t *testing.T) {
	w := newWorld(t)
	ctx := t.Context()
	index := w.replica().Index
	tag := func() string {
		lineage := w.keys.Lineage(plainKey{}, snapshot.OpenCache(t.TempDir(), 0), "i"+hexid.Random(10), "vm")
		build := must(lineage.Save(ctx, snapshot.Info{ID: snapshot.NewBuildID(), Kind: snapshot.Template, Time: time.Now()}, nil))(t)
		check(t, index.Of(w.name, false).SetTag(ctx, snapshot.Tag{Template: "app", Tag: snapshot.DefaultTag, Build: build.ID}))
		return build.ID
	}
	w.pool.Shape.Template = "app"
	k := newKeeper(w.replica(), nil)
	want := func(when, build string) {
		t.Helper()
		if got, err := k.Refiller.Pin(ctx, w.name, "app"); got != build || err != nil {
			t.Errorf("%s the pool is pinned to %q, %v; want %s", when, got, err, build)
		}
	}
	first := tag()
	want("at first", first)
	second := tag()
	want("with no word of a move", first)

	k.Chores.CollectSoon(ctx, w.name)
	check(t, k.TakeChores(ctx))
	want("after a chore", second)

	third := tag()
	must(k.Templates.Resolve(ctx, w.name, "app"))(t)
	want("after a create", third)

	fourth := tag()
	k.turnBack(refill.PinLifetime + time.Second)
	want("in the end", fourth)
}

func TestOneReplicaStartsABuild(t *testing.T) {
	n, id := newTenancy(t), snapshot.NewBuildID()
	var second error
	for range 2 {
		check(t, n.replica().Builds.StartingBuild(t.Context(), n.name, id, func() error {
			second = n.replica().Builds.StartingBuild(t.Context(), n.name, id, func() error { return nil })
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
	repo := must(snapshot.Open(t.Context(), t.TempDir()))(t).Repository(n.name)
	ids := map[string]string{}
	for login, age := range map[string]time.Duration{ofDead: 2 * snapshot.BuildLease, ofAlive: 0, forged: 2 * snapshot.BuildLease} {
		ids[login] = snapshot.NewBuildID()
		check(t, repo.Builds.PutRecord(t.Context(), snapshot.Record{ID: ids[login], Tenant: n.name, Status: snapshot.Building, Login: login, Heartbeat: time.Now().Add(-age)}))
	}
	c := newKeeper(n.replica(), nil).Collector
	c.Vault = sets
	check(t, c.EndAbandoned(t.Context(), repo))
	dead, _, _ := repo.Builds.Record(t.Context(), ids[ofDead])
	alive, _, _ := repo.Builds.Record(t.Context(), ids[ofAlive])
	if !slices.Equal(sets.stored, []string{ofAlive, forged}) || dead.Status != snapshot.Failed || dead.Login != "" || alive.Status != snapshot.Building {
		t.Errorf("it left %q, %+v and %+v", sets.stored, dead, alive)
	}
}
