package snapshot

import (
	"os"
	"testing"
	"time"
)

func (c *Cache) size(t *testing.T) (total int64) {
	for _, entry := range must(os.ReadDir(c.dir))(t) {
		total += must(entry.Info())(t).Size()
	}
	return total
}

func TestCacheKeepsToItsLimit(t *testing.T) {
	r, saved := newRig(t), map[string]state{}
	node := r.process()
	const limit = 40 * page // less than one snapshot
	node.cache = OpenCache(node.cache.dir, limit)
	v := node.boot(1)
	for range 5 {
		id := must(v.scribble(50).keep(t.Context(), saved))(t)
		if !must(node.restore(t.Context(), id))(t).equal(saved[id]) {
			t.Error("a snapshot larger than the cache restored other content")
		}
		if size := node.cache.size(t); size == 0 || size > limit {
			t.Errorf("the cache holds %d bytes", size)
		}
	}
	ok(t, os.WriteFile(node.cache.dir+"/.unfinished", make([]byte, limit), 0o600))
	if size := OpenCache(node.cache.dir, limit/2).size(t); size > limit/2 {
		t.Errorf("opened with half the limit, the cache holds %d bytes", size)
	}
}

func TestCacheDropsWhatWasUsedLongestAgo(t *testing.T) {
	repo, cache := New(nil).Repository(tenant), OpenCache(t.TempDir(), 350)
	for i, name := range []string{"a", "b", "c"} {
		cache.add(repo.objects, name, make([]byte, 100))
		ok(t, os.Chtimes(cache.path(tenant, name), time.Time{}, time.Unix(int64(i+1), 0)))
	}
	ok(t, must(cache.open(t.Context(), repo.objects, "a", pack{Size: 100}))(t).Close())
	cache.add(repo.objects, "d", make([]byte, 100))
	for name, want := range map[string]bool{"a": true, "b": false, "c": true, "d": true} {
		if cache.has(repo.objects, name) != want {
			t.Errorf("that the cache has %s should be %v", name, want)
		}
	}
}

func TestCacheShedsOnlyWhatIsAskedFor(t *testing.T) {
	repo, cache := New(nil).Repository(tenant), OpenCache(t.TempDir(), 1000)
	for _, name := range []string{"a", "b", "c"} {
		cache.add(repo.objects, name, make([]byte, 100))
	}
	for _, step := range [][2]int64{{0, 300}, {150, 100}, {5000, 0}} {
		if cache.Shed(step[0]); cache.size(t) != step[1] {
			t.Errorf("after shedding %d bytes it holds %d, want %d", step[0], cache.size(t), step[1])
		}
	}
}

func TestCacheDropsOneTenant(t *testing.T) {
	store, cache := New(nil), OpenCache(t.TempDir()+"/new", 1000)
	ok(t, cache.DropTenant("a"))
	cache.add(store.Repository("a").objects, "pack", []byte{1})
	cache.add(store.Repository("a-2").objects, "pack", []byte{1})
	ok(t, cache.DropTenant("a"))
	if cache.has(store.Repository("a").objects, "pack") || !cache.has(store.Repository("a-2").objects, "pack") {
		t.Error("the wrong packs are left")
	}
}
