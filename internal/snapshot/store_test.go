package snapshot

import (
	"bytes"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
)

func TestSaveStoresOnlyWhatChanged(t *testing.T) {
	r := newRig(t)
	v := r.process().boot(1)
	v.packSize, v.state[Memory] = defaultPackSize, make([]byte, 4096*page)
	_, _ = v.random.Read(v.state[Memory][:1024*page])
	first := must(v.save(t.Context(), Info{Kind: Manual}))(t)
	if stored := v.Head().Stored; stored < 1024*page || stored > 1030*page {
		t.Errorf("1024 pages of noise among zeros took %d bytes", stored)
	}
	must(v.scribble(10).save(t.Context(), Info{Kind: Rolling}))(t)
	if head := v.Head(); head.Stored > 22*page || head.Parent != first || head.Sandbox != sandboxID(1) {
		t.Errorf("after 22 changed pages, the snapshot is %+v", head.Info)
	}
}

func TestNothingOfTheGuestIsInClear(t *testing.T) {
	r := newRig(t)
	node := r.process()
	v := node.boot(1).scribble(10)
	marker := v.state[Devices][100:132] // noise, which compression leaves as it is
	id := must(v.save(t.Context(), Info{Kind: Manual}))(t)
	for _, key := range r.in("") {
		if data := r.get(key).data; bytes.Contains(data, marker) || bytes.Contains(data, []byte("the sandbox")) {
			t.Errorf("%s holds clear data", key)
		}
	}
	if m := must(node.boot(2).Load(t.Context(), id))(t); !strings.Contains(string(m.Extra), "the sandbox") {
		t.Errorf("the extra came back as %s", m.Extra)
	}
}

func TestLongLineageDependsOnFewPacks(t *testing.T) {
	r := newRig(t)
	v := r.process().boot(1)
	v.packSize = defaultPackSize
	for range 100 {
		must(v.scribble(2).save(t.Context(), Info{Kind: Rolling}))(t)
	}
	if count := len(v.Head().packs); count > 8 {
		t.Errorf("the 100th snapshot needs %d packs", count)
	}
	r.wantRestores(map[string]state{v.Head().ID: v.state})
}

func TestDeletedSnapshotOfARunningSandboxIsFreed(t *testing.T) {
	r, saved := newRig(t), map[string]state{}
	api := r.process()
	v := api.boot(1)
	old := must(v.scribble(200).save(t.Context(), Info{Kind: Manual, Kept: true}))(t)
	ok(t, api.SetName(t.Context(), "old", old))
	for range 2 {
		must(v.scribble(200).keep(t.Context(), saved))(t)
	}
	ok(t, api.Delete(t.Context(), old))
	ok(t, api.Delete(t.Context(), sandboxID(1)+"-neverwas"))
	if got := r.collect(0, everybody); got.Snapshots != 1 || got.Bytes < 50*page {
		t.Errorf("collected %+v", got)
	}
	if left := slices.Concat(r.in(namesFolder), r.in(deletedFolder)); len(left) > 0 {
		t.Errorf("%q are left", left)
	}
	r.wantRestores(saved)
}

func TestUnusedBaseGoesWhileOthersStay(t *testing.T) {
	r, saved := newRig(t), map[string]state{}
	for n, digest := range []string{"0000used", "00unused"} {
		v := r.process().boot(n)
		must(v.scribble(100).save(t.Context(), Info{Kind: Base, ID: BaseID(digest)}))(t)
		if n == 0 {
			must(v.scribble(1).keep(t.Context(), saved))(t)
		}
		ok(t, v.Close(t.Context()))
	}
	if r.collect(time.Hour, nobody); len(r.in(manifestsFolder+baseOwner)) != 2 {
		t.Error("a new base was removed")
	}
	r.collect(2*baseLifetime, nobody)
	got, bases := r.collect(2*baseLifetime, nobody), r.in(manifestsFolder+baseOwner)
	if got.Packs == 0 || len(bases) != 1 || !strings.Contains(bases[0], "0000used") {
		t.Errorf("collected %+v, and left %q", got, bases)
	}
	r.wantRestores(saved)
}

func TestNames(t *testing.T) {
	r, saved := newRig(t), map[string]state{}
	api := r.process()
	api.use(must(Open(t.Context(), t.TempDir()))(t).Repository(tenant)) // where a key must fit in a file's name
	v := api.boot(1)
	first, second := must(v.keep(t.Context(), saved))(t), must(v.keep(t.Context(), saved))(t)
	longest := "a" + strings.Repeat("/..:", 19) + "/.."
	for range 6 { // past a serial of one digit
		ok(t, api.SetName(t.Context(), "a", first))
		ok(t, api.SetName(t.Context(), "a", second))
	}
	ok(t, api.SetName(t.Context(), longest, second))
	want := map[string][]string{second: {"a", longest}}
	if names := must(api.Names(t.Context()))(t); !maps.EqualFunc(names, want, slices.Equal) {
		t.Errorf("the names are %v", names)
	}
	if info := must(api.byName(t.Context(), longest))(t); info.ID != second {
		t.Errorf("the longest name leads to %s", info.ID)
	}
	for _, bad := range []string{"", "A", "../a", "a b", "a@1", "a~b", first, "base-0123abcd", longest + "a"} {
		wantFault(t, api.SetName(t.Context(), bad, first), fault.Invalid, "cannot name a snapshot")
		if bad != first {
			_, err := api.Get(t.Context(), bad)
			wantFault(t, err, fault.SnapshotNotFound, "no snapshot")
			wantFault(t, api.Delete(t.Context(), bad), fault.SnapshotNotFound, "no snapshot")
		}
	}
}

func TestTenantsAreApart(t *testing.T) {
	dir := t.TempDir()
	ok(t, os.Mkdir(dir+"/lost+found", 0o700))
	store := must(Open(t.Context(), dir))(t)
	tenants := []string{"..", "a", "a/paused"}
	for i, name := range tenants {
		ok(t, store.Repository(name).Markers.MarkPaused(t.Context(), sandboxID(1), lifecycle.Pause{Generation: i}))
	}
	for i, name := range tenants {
		if p, found, err := store.Repository(name).Markers.Paused(t.Context(), sandboxID(1)); !found || p.Generation != i {
			t.Errorf("%s has the pause %+v, %v", name, p, err)
		}
	}
	if got := must(store.Tenants(t.Context()))(t); !slices.Equal(got, tenants) {
		t.Errorf("the tenants are %q", got)
	}
}
