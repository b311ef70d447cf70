package snapshot

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
)

var safeKey = bytes.Repeat([]byte("k"), keySize)

// build stores one with content of its own, and the record of its success.
func (r *rig) build(id string) state {
	r.Helper()
	v := r.process().boot(len(r.in(packsFolder)) + 1).scribble(8)
	must(v.save(r.Context(), Info{ID: id, Kind: Template, Kept: true}))(r.T)
	ok(r.T, v.Close(r.Context()))
	ok(r.T, v.repo.Builds.PutRecord(r.Context(), Record{ID: id, Status: Ready, Created: time.Now()}))
	return v.state
}

// age makes all objects older, and then expires and collects.
func (r *rig) age(by time.Duration, inUse ...string) {
	r.Helper()
	for key, o := range r.objects {
		r.objects[key] = object{o.data, o.modified.Add(-by)}
	}
	used := map[string]bool{}
	for _, id := range inUse {
		used[id] = true
	}
	ok(r.T, r.process().Expire(r.Context(), time.Now(), used))
	r.collect(0, nobody)
}

func (r *rig) wantBuilds(want ...string) {
	r.Helper()
	slices.Sort(want)
	var records []string
	for _, record := range must(r.process().Builds.Records(r.Context()))(r.T) {
		records = append(records, record.ID)
	}
	if slices.Sort(records); !slices.Equal(records, want) || len(must(r.process().Builds.storedAt(r.Context()))(r.T)) != len(want) {
		r.Fatalf("the store has %q and the records %q, want %q", r.in(manifestsFolder), records, want)
	}
}

func TestATagIsCopiedOnlyToTheShelfOfItsBuild(t *testing.T) {
	r, shared := newRig(t), NewBuildID()
	r.build(NewBuildID())
	store := New(&link{memory: r.memory})
	lineage := store.Shared().NewKeyring().Lineage(NoKey, OpenCache(t.TempDir(), 1<<20), sandboxID(1), "vm")
	must(lineage.Save(t.Context(), Info{ID: shared, Kind: Template}, nil))(t)
	tag := Tag{Template: "web.v2", Tag: "latest", Build: shared}
	ok(t, store.Shared().Builds.CopyTag(t.Context(), tag))
	wantFault(t, store.Repository(tenant).Builds.CopyTag(t.Context(), tag), fault.TemplateNotFound, shared)
	if tags := must(store.Shared().Builds.Tags(t.Context()))(t); !slices.Equal(tags, []Tag{tag}) {
		t.Errorf("the copies are %+v", tags)
	}
	if tenants := must(store.Tenants(t.Context()))(t); !slices.Equal(tenants, []string{tenant}) {
		t.Errorf("the tenants are %q", tenants)
	}
}

func TestOnlyBuildsThatNothingNeedsExpire(t *testing.T) {
	r := newRig(t)
	tagged, running, idle := NewBuildID(), NewBuildID(), NewBuildID()
	want := map[string]state{tagged: r.build(tagged), running: r.build(running), idle: r.build(idle)}
	ok(t, r.process().Builds.CopyTag(t.Context(), Tag{Template: "web", Tag: "latest", Build: tagged}))
	v := must(r.process().start(t.Context(), 50, idle))(t)
	snapshots := map[string]state{}
	must(v.scribble(1).keep(t.Context(), snapshots))(t)
	ok(t, v.Close(t.Context()))

	r.age(KeepUnused - time.Hour)
	r.wantRestores(want)
	r.age(2*time.Hour, running)
	r.wantBuilds(tagged, running)
	r.wantRestores(snapshots)

	// Each has its full time from the moment that it was last needed.
	ok(t, r.process().Builds.RemoveTag(t.Context(), "web", "latest"))
	r.age(KeepUnused - time.Hour)
	r.wantBuilds(tagged, running)
	r.age(3 * KeepUnused)
	r.wantNoGarbage()
}

func TestABuildThatIsTaggedAsItExpiresStays(t *testing.T) {
	r, id := newRig(t), NewBuildID()
	content, collector := r.build(id), r.process()
	collector.link.intercept = func(verb, key string, apply func()) error {
		if verb == "put" && strings.Contains(key, deletedFolder) {
			ok(t, r.process().Builds.CopyTag(t.Context(), Tag{Template: "web", Tag: "latest", Build: id}))
		}
		apply()
		return nil
	}
	ok(t, collector.Expire(t.Context(), time.Now().Add(2*KeepUnused), nil))
	r.collect(0, nobody)
	r.wantRestores(map[string]state{id: content})
}

func TestADeletedImageCanBeStoredAgain(t *testing.T) {
	r, id := newRig(t), ImageBuildID("sha256:1")
	r.build(id)
	ok(t, r.process().Builds.Delete(t.Context(), id))
	_, err := r.process().restore(t.Context(), id)
	wantFault(t, err, fault.SnapshotNotFound, id)
	again := r.build(id)
	r.collect(0, nobody)
	r.wantRestores(map[string]state{id: again})
}

func TestCachedStepsAreHiddenAndExpire(t *testing.T) {
	r := newRig(t)
	api, v := r.process(), r.process().boot(1)
	safe := api.Safe(safeKey, r.safeKeys)
	id := must(v.scribble(4).save(t.Context(), Info{Kind: Step, Kept: true, Time: time.Now().Add(-orphanGrace)}))(t)
	ok(t, v.Close(t.Context()))
	ok(t, safe.CacheStep(t.Context(), "env", ""))
	ok(t, safe.CacheStep(t.Context(), "run", id))
	wantCached := func(safe *Safe, count int, id string, keys ...string) {
		t.Helper()
		if got, last, err := safe.CachedSteps(t.Context(), keys); got != count || last.ID != id || err != nil {
			t.Fatalf("got %d steps at %q and %v, want %d at %q", got, last.ID, err, count, id)
		}
	}
	wantCached(safe, 1, "", "env", "other")
	wantCached(New(api.link).Repository("other").Safe(safeKey, r.safeKeys), 0, "", "env", "run")
	_, err := api.Get(t.Context(), id)
	wantFault(t, err, fault.SnapshotNotFound, id)
	if listed := must(api.List(t.Context(), ""))(t); len(listed) > 0 {
		t.Errorf("the list has %v", listed)
	}
	for range 2 {
		r.age(KeepUnused - time.Hour)
		wantCached(safe, 2, id, "env", "run", "changed")
	}
	r.age(3 * KeepUnused)
	r.wantNoGarbage()
}

func TestUploadsAreWholeSealedAndExpire(t *testing.T) {
	r := newRig(t)
	safe, content := r.process().Safe(safeKey, r.safeKeys), bytes.Repeat([]byte("private "), partBytes/8+1)
	_, err := safe.PutUpload(t.Context(), "name", "sha256:other", bytes.NewReader(content))
	wantFault(t, err, fault.Invalid, "was sent as sha256:other")
	_, err = safe.PutUpload(t.Context(), "name", "", io.MultiReader(bytes.NewReader(content), iotest.ErrReader(io.ErrUnexpectedEOF)))
	wantFault(t, err, fault.Invalid, "cut short")
	r.wantNoGarbage()

	put := must(safe.PutUpload(t.Context(), "private", "", bytes.NewReader(content)))(t)
	r.age(KeepUnused - time.Hour)
	if found, _, err := safe.FindUpload(t.Context(), "private"); found != put || err != nil {
		t.Fatalf("found %+v and %v, want %+v", found, err, put)
	}
	r.age(KeepUnused - time.Hour)
	ok(t, iotest.TestReader(safe.OpenUpload(t.Context(), must(safe.PutUpload(t.Context(), "small", "", strings.NewReader("small")))(t)), []byte("small")))
	if !bytes.Equal(must(io.ReadAll(safe.OpenUpload(t.Context(), put)))(t), content) {
		t.Error("the upload has changed")
	}
	r.wantSealed("private", put.Digest[len("sha256:"):])
	r.set(tenant+"/"+put.part(0), r.get(tenant+"/"+put.part(1)).data)
	_, err = io.ReadAll(safe.OpenUpload(t.Context(), put))
	wantFault(t, err, fault.SnapshotDamaged, put.part(0))
	r.age(3 * KeepUnused)
	r.wantNoGarbage()
}

func (r *rig) wantSealed(secrets ...string) {
	r.Helper()
	for _, key := range r.in("") {
		for _, secret := range secrets {
			if strings.Contains(key+string(r.get(key).data), secret) {
				r.Errorf("%s gives away %q", key, secret)
			}
		}
	}
}

func TestLogReadsTheSameInPiecesAndWhole(t *testing.T) {
	r, id := newRig(t), NewBuildID()
	safe := r.process().Safe(safeKey, r.safeKeys)
	var all []LogEntry
	for i := range 12 {
		all = append(all, LogEntry{Message: fmt.Sprint("private ", i)})
	}
	// The second piece's write seemed to fail, and the third has its entries again.
	for _, piece := range [][2]int{{0, 2}, {2, 5}, {2, 10}, {10, 12}} {
		ok(t, safe.AppendLog(t.Context(), id, piece[0], all[piece[0]:piece[1]]))
	}
	for range 2 {
		for offset := range 14 {
			want := all[min(offset, 12):min(offset+9, 12)]
			if got := must(safe.Log(t.Context(), id, offset, 9))(t); !slices.Equal(got, want) {
				t.Errorf("from %d it gives %v", offset, got)
			}
		}
		ok(t, safe.CloseLog(t.Context(), id, all))
	}
	ok(t, safe.PutReport(t.Context(), id, "private"))
	r.wantSealed("private")
	if pieces := r.in(logsFolder); len(pieces) != 1 {
		t.Errorf("the closed log is %q", pieces)
	}
	r.age(2 * orphanGrace)
	r.wantNoGarbage()
}

func TestARemovedBuildsDataGoesWhileItsRootIsInUse(t *testing.T) {
	r, gone, stays := newRig(t), NewBuildID(), NewBuildID()
	root := r.process().boot(2)
	rootID := must(root.scribble(100).save(t.Context(), Info{Kind: Base, ID: BaseID("0000root"), Time: time.Now().Add(-time.Minute)}))(t)
	must(root.save(t.Context(), Info{Kind: Template, ID: stays}))(t)
	ok(t, root.Close(t.Context()))
	before := r.in(packsFolder)

	top := must(r.process().start(t.Context(), 4, rootID))(t)
	must(top.scribble(2).save(t.Context(), Info{Kind: Base, ID: BaseID("00000top")}))(t)
	must(top.save(t.Context(), Info{Kind: Template, ID: gone}))(t)
	ok(t, top.Close(t.Context()))
	ok(t, r.process().Builds.Delete(t.Context(), gone))
	r.collect(2*baseLifetime, nobody)
	r.collect(2*baseLifetime, nobody)
	if after := r.in(packsFolder); !slices.Equal(after, before) {
		t.Errorf("the store has the packs %q, want %q", after, before)
	}
	r.wantRestores(map[string]state{stays: root.state})
}
