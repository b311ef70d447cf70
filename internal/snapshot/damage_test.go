package snapshot

import (
	"bytes"
	"os"
	"path"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
)

func flipped(data []byte, at int) []byte {
	data = slices.Clone(data)
	data[at] ^= 1 << (at % 8)
	return data
}

// harms gives an object with a bit flipped at some places, cut short, empty and, as nil, missing.
func harms(data []byte, places int) (harmed [][]byte) {
	for at := 0; at < len(data); at += max(1, len(data)/places) {
		harmed = append(harmed, flipped(data, at))
	}
	return append(harmed, flipped(data, len(data)-1), data[:len(data)-1], data[:len(data)/2], []byte{}, nil)
}

// eachHarm does each harm to an object in turn, and then mends it.
func (r *rig) eachHarm(key string, places int, check func(missing bool)) {
	whole := r.get(key).data
	for _, harmed := range harms(whole, places) {
		r.set(key, harmed)
		check(harmed == nil)
	}
	r.set(key, whole)
}

// twoSnapshots also returns the objects that only the newer needs.
func twoSnapshots(r *rig) (older map[string]state, newer string, own []string) {
	older = map[string]state{}
	v := r.process().boot(1)
	must(v.scribble(8).keep(r.Context(), older))(r.T)
	before := r.in("")
	newer = must(v.scribble(8).save(r.Context(), Info{Kind: Manual, Kept: true}))(r.T)
	ok(r.T, v.Close(r.Context()))
	return older, newer, slices.DeleteFunc(r.in(""), func(key string) bool { return slices.Contains(before, key) })
}

func TestDamagedManifestOrPackNamesItsSnapshot(t *testing.T) {
	r := newRig(t)
	older, newer, own := twoSnapshots(r)
	if len(own) < 3 {
		t.Fatalf("the snapshot has only %q", own)
	}
	for _, key := range own {
		isManifest, places := path.Base(key) == newer, 5
		if isManifest {
			places = 150
		}
		r.eachHarm(key, places, func(missing bool) {
			_, err := r.process().restore(t.Context(), newer)
			if missing && isManifest {
				wantFault(t, err, fault.SnapshotNotFound, newer)
			} else {
				wantFault(t, err, fault.SnapshotDamaged, newer)
			}
			r.wantRestores(older)
		})
	}
}

func TestObjectsCannotStandInForEachOther(t *testing.T) {
	r := newRig(t)
	_, newer, _ := twoSnapshots(r)
	for _, key := range r.in("") {
		r.set("other"+key[len(tenant):], r.get(key).data)
	}
	other := r.process()
	other.ring = New(other.link).Repository("other").NewKeyring()
	_, err := other.restore(t.Context(), newer)
	wantFault(t, err, fault.SnapshotDamaged, "integrity check")

	key := tenant + "/" + manifestsFolder + newer
	parts := bytes.SplitN(r.get(key).data, []byte("\n"), 3)
	r.set(key[:len(key)-8]+"00000000", r.get(key).data)
	_, err = r.process().restore(t.Context(), newer[:len(newer)-8]+"00000000")
	wantFault(t, err, fault.SnapshotDamaged, "another's")

	r.set(key, append(checkedLine(bytes.Replace(parts[0], []byte(`"manual"`), []byte(`"pause"`), 1)), parts[2]...))
	_, err = r.process().restore(t.Context(), newer)
	wantFault(t, err, fault.SnapshotDamaged, "integrity check")

	r.set(key, checkedLine([]byte(`{"version":2,"id":[]}`)))
	_, err = r.process().restore(t.Context(), newer)
	wantFault(t, err, fault.Unsupported, "format version 2")
}

func TestDataKeySurvivesDamageToOneCopy(t *testing.T) {
	r := newRig(t)
	older, newer, _ := twoSnapshots(r)
	key, second := r.in(keysFolder)[0], r.in(keyCopiesFolder)[0]
	r.eachHarm(key, 20, func(bool) { r.wantRestores(older) })

	r.set(key, nil)
	must(r.process().ring.Rewrap(t.Context(), r.vault))(t)
	r.eachHarm(second, 5, func(bool) { r.wantRestores(older) })

	r.set(second, nil)
	r.eachHarm(key, 100, func(missing bool) {
		_, err := r.process().restore(t.Context(), newer)
		if wantFault(t, err, fault.SnapshotDamaged, newer); !missing {
			// Were this taken for a revocation, it would stop every sandbox of the tenant.
			wantFault(t, r.process().ring.Check(t.Context(), r.vault), fault.SnapshotDamaged, key)
		}
	})
}

func TestCollectorDoesNotActOnDamage(t *testing.T) {
	r := newRig(t)
	older, newer, _ := twoSnapshots(r)
	api := r.process()
	fork := must(api.start(t.Context(), 2, newer))(t)
	ok(t, api.MarkPaused(t.Context(), sandboxID(1), lifecycle.Pause{Snapshot: newer}))
	packs := r.in(packsFolder)
	for _, key := range []string{tenant + "/" + manifestsFolder + newer, r.in(holdsFolder)[0], r.in(pausedFolder)[0]} {
		whole := r.get(key).data
		for at := range bytes.IndexByte(whole, '\n') + 5 {
			r.set(key, flipped(whole, at))
			_, err := api.Collect(t.Context(), time.Now(), everybody)
			wantFault(t, err, fault.SnapshotDamaged, path.Base(key))
		}
		r.set(key, whole)
	}
	if !slices.Equal(packs, r.in(packsFolder)) {
		t.Error("packs were removed")
	}

	// Each can be got rid of: a manifest by deleting its snapshot, the others with their sandbox.
	for _, key := range []string{tenant + "/" + manifestsFolder + newer, tenant + "/" + fork.hold, r.in(pausedFolder)[0]} {
		r.set(key, []byte("?"))
	}
	ok(t, api.Delete(t.Context(), newer))
	if got := r.collect(2*HoldGrace, nobody); got.Snapshots != 1 || got.Packs == 0 {
		t.Errorf("collected %+v", got)
	}
	r.wantRestores(older)
}

func TestDamagedNameOrMarkStillCounts(t *testing.T) {
	r := newRig(t)
	_, newer, _ := twoSnapshots(r)
	api := r.process()
	ok(t, api.SetName(t.Context(), "good", newer))
	r.set(r.in(namesFolder)[0], []byte("?"))
	must(api.byName(t.Context(), "good"))(t)
	ok(t, api.Delete(t.Context(), newer))
	r.set(r.in(deletedFolder)[0], []byte("?"))
	_, err := api.Get(t.Context(), newer)
	wantFault(t, err, fault.SnapshotNotFound, newer)
}

func TestDamagedBaseIsRemovedAndItsSnapshotsStay(t *testing.T) {
	r, saved := newRig(t), map[string]state{}
	v := r.process().boot(1)
	base := must(v.scribble(20).save(t.Context(), Info{Kind: Base, ID: BaseID("0123abcd")}))(t)
	must(v.scribble(1).keep(t.Context(), saved))(t)
	ok(t, v.Close(t.Context()))
	r.set(r.in(manifestsFolder + baseOwner)[0], []byte("?"))
	_, err := r.process().restore(t.Context(), base)
	wantFault(t, err, fault.SnapshotDamaged, base)
	_, err = r.process().Collect(t.Context(), time.Now(), nobody)
	wantFault(t, err, fault.SnapshotDamaged, base)
	r.collect(0, nobody)
	_, err = r.process().restore(t.Context(), base)
	wantFault(t, err, fault.SnapshotNotFound, base)
	r.wantRestores(saved)
}

func TestDamageInTheCacheIsMendedFromTheStore(t *testing.T) {
	r, saved := newRig(t), map[string]state{}
	node := r.process()
	v := node.boot(1)
	v.packSize = defaultPackSize
	harmCache := func() {
		for _, name := range must(filepath.Glob(node.cache.dir + "/*"))(t) {
			ok(t, os.WriteFile(name, bytes.Repeat([]byte{1}, len(must(os.ReadFile(name))(t))), 0o600))
		}
	}
	id := must(v.scribble(3).keep(t.Context(), saved))(t)
	harmCache()
	_, err := node.restore(t.Context(), id)
	wantFault(t, err, fault.SnapshotDamaged, id)
	if !must(node.restore(t.Context(), id))(t).equal(saved[id]) {
		t.Error("the second try restored other content")
	}

	// The pack is small, so this save tries to compact it.
	harmCache()
	must(v.scribble(1).keep(t.Context(), saved))(t)
	r.wantRestores(saved)
}
