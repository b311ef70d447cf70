package catalog

import (
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

func TestTheKeeperReadsATagOnlyWhenItMayHaveMoved(t *testing.T) {
	w := newWorld(t)
	ctx := t.Context()
	index := w.replica().Index
	tag := func() string {
		lineage := w.keys.Lineage(plainKey{}, snapshot.OpenCache(t.TempDir(), 0), "i"+randomHex(10), "vm")
		build := must(lineage.Save(ctx, snapshot.Info{ID: snapshot.NewBuildID(), Kind: snapshot.Template, Time: time.Now()}, nil))(t)
		check(t, index.Of(w.name, false).SetTag(ctx, snapshot.Tag{Template: "app", Tag: snapshot.DefaultTag, Build: build.ID}))
		return build.ID
	}
	w.pool.shape.Template = "app"
	k := newKeeper(w.replica(), nil)
	want := func(when, build string) {
		t.Helper()
		if got, err := k.pin(ctx, w.name, "app"); got != build || err != nil {
			t.Errorf("%s the pool is pinned to %q, %v; want %s", when, got, err, build)
		}
	}
	first := tag()
	want("at first", first)
	second := tag()
	want("with no word of a move", first)

	k.CollectSoon(ctx, w.name)
	check(t, k.takeChores(ctx))
	want("after a chore", second)

	third := tag()
	must(k.resolve(ctx, w.name, "app"))(t)
	want("after a create", third)

	fourth := tag()
	k.pins.since = k.pins.since.Add(-pinLifetime - time.Second)
	want("in the end", fourth)
}
