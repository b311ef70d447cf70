package snapshot

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/needs"
)

// bill counts requests as S3 does, for which each 1,000 objects of a listing are one.
type bill struct {
	mu       sync.Mutex
	requests map[string]int
}

func (r *rig) billedCollector() (*Collector, *bill) {
	api, b := r.process(), &bill{requests: map[string]int{}}
	api.link.intercept = func(verb, key string, apply func()) error {
		count := 1
		if verb == "list" {
			count = max(1, (len(r.keys(key))+999)/1000)
		}
		apply()
		b.mu.Lock()
		defer b.mu.Unlock()
		b.requests[verb] += count
		return nil
	}
	return api.NewCollector(), b
}

func (b *bill) want(t *testing.T, when string, lists, gets, deletes int) {
	t.Helper()
	t.Logf("%s: %v", when, b.requests)
	if got := b.requests; got["list"] > lists || got["get"] != gets || got["delete"] != deletes || got["put"] > 0 {
		t.Errorf("%s took %v; want at most %d lists, %d gets and %d deletes", when, got, lists, gets, deletes)
	}
	clear(b.requests)
}

// storePause stores all that the collector sees of a pause, without the cost of a real save.
func (r *rig) storePause(p *process, n, generation int) string {
	id, pack := fmt.Sprintf("%s-%08d", sandboxID(n), generation), packPrefix(sandboxID(n), generation)+"0"
	r.set(p.Repository.objects.prefix+packsFolder+pack, []byte("data"))
	r.set(p.Repository.objects.prefix+manifestsFolder+id, checkedLine(fmt.Appendf(nil, `{"version":1,"id":%q,"sandbox":%q,"kind":"pause","time":%q,"packs":[%q]}`,
		id, sandboxID(n), time.Now().Format(time.RFC3339), pack)))
	ok(r.T, p.MarkPaused(r.Context(), sandboxID(n), lifecycle.Pause{Generation: generation, Snapshot: id}))
	return id
}

func TestRequestsFollowWhatChangedAmong10000PausedSandboxes(t *testing.T) {
	needs.Long(t, "fills a store with 10,000 sandboxes")
	const paused = 10_000
	r := newRig(t)
	node := r.process()
	for n := range paused {
		r.storePause(node, n, 0)
	}
	collector, bill := r.billedCollector()
	now := time.Now()
	round := func(after time.Duration, busyUntil time.Time) {
		now = now.Add(after)
		must(collector.Collect(t.Context(), now, busyUntil, nobody))(t)
	}

	round(0, time.Time{})
	bill.want(t, "the first round", 30, 2*paused, 0)
	for range 3 {
		round(20*time.Minute, time.Time{})
	}
	bill.want(t, "an idle hour", 30, 0, 0)

	r.storePause(node, 7, 1)
	round(maxRest, now.Add(time.Second))
	bill.want(t, "a round after one pause", 31, 2, 0)

	ok(t, node.MarkEnded(t.Context(), Ending{Sandbox: sandboxID(8), Code: lifecycle.Killed}))
	collector.Ask()
	round(time.Second, time.Time{})
	bill.want(t, "a round that comes too soon", 0, 0, 0)
	round(maxRest, time.Time{})
	bill.want(t, "a round after one kill", 55, 1, 4)
	if left := r.in(packsFolder + sandboxID(8)); len(left) > 0 {
		t.Errorf("the killed sandbox left %q", left)
	}
}

func TestAnIdleTenantCostsOneListingInFiveMinutesAndItsRetentionIsOnTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		node := r.process()
		r.storePause(node, 1, 0)
		spared := r.storePause(node, 2, 0)
		until := time.Now().Add(24*time.Hour + 90*time.Second)
		ok(t, node.MarkAskedFor(t.Context(), spared))
		ok(t, node.MarkEnded(t.Context(), Ending{Sandbox: sandboxID(2), Code: lifecycle.Timeout, KeptUntil: until}))
		collector, bill := r.billedCollector()
		minutes := func(count int) {
			for range count {
				must(collector.Collect(t.Context(), time.Now(), time.Time{}, nobody))(t)
				ok(t, collector.Expire(t.Context(), time.Now(), nil))
				must(collector.Records(t.Context(), func(Record) bool { return true }))(t)
				time.Sleep(time.Minute)
			}
		}
		minutes(1)
		clear(bill.requests)
		minutes(24*60 + 1)
		bill.want(t, "an idle day", 24*12, 0, 0)
		if minutes(1); len(r.in(manifestsFolder+spared)) > 0 {
			t.Error("a snapshot outlived its retention by a round")
		}
		if bytes, _ := collector.Size(); bytes != must(node.Size(t.Context()))(t) {
			t.Errorf("the collector counts %d bytes, unlike the repo", bytes)
		}
	})
}

// The clock stands still here, so the two pauses have the same time and size, as they can in S3.
func TestARememberedPauseDoesNotHideANewOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		node, collector := r.process(), r.process().NewCollector()
		first := r.storePause(node, 1, 0)
		must(collector.Collect(t.Context(), time.Now(), time.Time{}, nobody))(t)
		second := r.storePause(node, 1, 1)
		ok(t, node.Delete(t.Context(), first))
		ok(t, node.Delete(t.Context(), second))
		collector.Ask()
		must(collector.Collect(t.Context(), time.Now(), time.Time{}, nobody))(t)
		if left := r.in(manifestsFolder); len(left) != 1 || !strings.HasSuffix(left[0], second) {
			t.Errorf("the sandbox is paused at %s, and the store has %q", second, left)
		}
	})
}
