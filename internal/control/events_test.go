package control

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/control/events"
	"github.com/yurt-sandbox/yurt/internal/control/nomadvar"
	"github.com/yurt-sandbox/yurt/internal/control/pool"
	"github.com/yurt-sandbox/yurt/internal/control/quota"
	"github.com/yurt-sandbox/yurt/internal/control/records"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/hexid"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

func (n *tenancy) eventsAfter(after uint64) (all []lifecycle.Event) {
	n.Helper()
	stream := must(n.replica().Ledgers.Open(n.Context(), auth.System(n.name), events.Request{After: fmt.Sprint(after)}))(n)
	for {
		events := must(stream.Next(n.Context()))(n)
		if len(events) == 0 {
			return all
		}
		all = append(all, events...)
	}
}

func typesOf(events []lifecycle.Event) (types string) {
	for _, e := range events {
		types += " " + string(e.Type)
	}
	return strings.TrimSpace(types)
}

func (n *tenancy) used() (total events.Amount) {
	for _, amount := range must(events.ReadUsage(n.Context(), server.root, n.name))(n).Months {
		total = total.Plus(amount)
	}
	return total
}

// ranFor stores the record of a sandbox with 2 vCPUs and half a GiB that ran for a while and paused. That is two events.
func (n *tenancy) ranFor(c *Plane, d time.Duration) lifecycle.Record {
	now := time.Now()
	r := asPaused(lifecycle.Record{ID: "i" + hexid.Random(10), Tenant: n.name, Pool: "p", VCPUs: 2, MemoryMiB: 512, StartedAt: now.Add(-d), Pause: lifecycle.Pause{Time: now}})
	check(n, c.Tracker.Insert(n.Context(), r))
	return r
}

func publishAll(t testing.TB, k *keeper, tenant string) {
	t.Helper()
	eventually(t, "the events to be published", func() bool {
		must(k.ReadRecords(t.Context()))(t)
		check(t, k.Publisher.Publish(t.Context()))
		return len(k.Publisher.Unpublished(tenant)) == 0
	})
}

func TestEventsTellASandboxsLifeAndOutliveItsRecord(t *testing.T) {
	w := newWorld(t)
	c, ctx := w.replica(), t.Context()
	r := w.create("first")
	first, _, err := c.Pauser.Pause(ctx, r)
	check(t, err)
	must(c.Pauser.Resume(ctx, quota.Unlimited(), r, time.Hour))(t)
	rewound := must(c.Pauser.Rewind(ctx, quota.Unlimited(), r, snapshot.Info{ID: first.Pause.Snapshot, Time: first.Pause.Time}))(t)
	check(t, c.Sandboxes.Kill(ctx, rewound.Record))
	check(t, newKeeper(w.replica(), nil).Round(ctx))

	events := w.eventsAfter(0)
	if got := typesOf(events); got != "created paused resumed paused rewound ended" {
		t.Fatalf("the events are %s", got)
	}
	for i, e := range events {
		if e.Seq != uint64(i+1) || e.Sandbox != r.ID || e.Pool != r.Pool || e.Template != "base" || e.Missed != 0 {
			t.Errorf("event %d is %+v", i+1, e)
		}
	}
	if events[2].Snapshot != first.Pause.Snapshot || events[2].Ran != events[1].Ran || events[5].Ran <= events[2].Ran || events[5].Reason != "it was destroyed" {
		t.Errorf("the events are %s", encode(events))
	}
	if got := typesOf(w.eventsAfter(4)); got != "rewound ended" {
		t.Errorf("after 4 come %s", got)
	}
	if index := must(nomadvar.Load(ctx, server.root, nomadvar.Path{Namespace: w.name, Name: records.Prefix + r.ID}, new(lifecycle.Record)))(t); index != 0 {
		t.Error("the record is still there")
	}
}

func TestKeeperPublishesAShortLifeWithoutWritingToItsRecord(t *testing.T) {
	w := newWorld(t)
	link := new(wire)
	k, r := newKeeper(w.replicaOn(link), nil), w.create("work")
	check(t, k.Round(t.Context()))
	check(t, w.replica().Sandboxes.Kill(t.Context(), r))
	check(t, k.Round(t.Context()))
	if got := typesOf(w.eventsAfter(0)); got != "created ended" || len(k.Records.Cached(r.ID)) != 0 || link.writes.Load() != 0 {
		t.Errorf("the events are %q, after %d writes to the record", got, link.writes.Load())
	}
}

func TestKeeperThatDiesBeforeItTrimsRepeatsNothing(t *testing.T) {
	for _, lands := range []bool{false, true} {
		t.Run(fmt.Sprint("lands=", lands), func(t *testing.T) {
			w := newWorld(t)
			const sandboxes = events.MaxUntrimmed + 1
			writer := w.replica()
			for range sandboxes {
				w.ranFor(writer, time.Minute)
			}
			dying := newKeeper(w.replicaOn(&wire{mishap: mishap{write: 1, lands: lands, fatal: true}}), nil)
			must(dying.ReadRecords(t.Context()))(t)
			eventually(t, "the keeper to die", func() bool { return dying.Publisher.Publish(t.Context()) != nil })
			publishAll(t, newKeeper(w.replica(), nil), w.name)
			if got := len(w.eventsAfter(0)); got != 2*sandboxes || math.Abs(w.used().VCPUSeconds-120*sandboxes) > 1e-3 {
				t.Errorf("there are %d events, and the usage is %+v", got, w.used())
			}
		})
	}
}

// The oldest events are all creates, so no record's outbox is empty after its first trim.
func TestKeeperCatchesUpWithMoreRecordsThanItLeavesUntrimmed(t *testing.T) {
	const sandboxes = events.MaxUntrimmed + events.SegmentEvents + 3
	n := newTenancy(t)
	writer := n.replica()
	for range sandboxes {
		n.ranFor(writer, time.Minute)
	}
	publishAll(t, newKeeper(n.replica(), nil), n.name)
	if got := len(n.eventsAfter(0)); got != 2*sandboxes {
		t.Errorf("there are %d events", got)
	}
}

func TestTwoKeepersAtOncePublishEachEventOnce(t *testing.T) {
	const sandboxes = events.MaxUntrimmed + events.SegmentEvents + 3
	n := newTenancy(t)
	writer := n.replica()
	var stops []func()
	for range 2 {
		k := newKeeper(n.replica(), nil)
		stops = append(stops, n.background(func(ctx context.Context) {
			for ctx.Err() == nil {
				_, _ = k.ReadRecords(ctx)
				_ = k.Publisher.Publish(ctx)
			}
		}))
	}
	var writes sync.WaitGroup
	for range sandboxes {
		writes.Go(func() { n.ranFor(writer, time.Minute) })
	}
	writes.Wait()
	eventually(t, "the events", func() bool { return len(n.eventsAfter(0)) >= 2*sandboxes })
	for _, stop := range stops {
		stop()
	}
	publishAll(t, newKeeper(n.replica(), nil), n.name)

	lives := map[string][]lifecycle.Event{}
	for i, e := range n.eventsAfter(0) {
		if lives[e.Sandbox] = append(lives[e.Sandbox], e); e.Seq != uint64(i+1) {
			t.Fatalf("event %d has the number %d", i+1, e.Seq)
		}
	}
	for id, events := range lives {
		if typesOf(events) != "created paused" {
			t.Errorf("%s has the events %s", id, typesOf(events))
		}
	}
	if taken := len(must(writer.Ledgers.Read(t.Context(), n.name))(t).Value.Taken); taken > events.MaxUntrimmed+events.SegmentEvents {
		t.Errorf("the ledger has entries for %d untrimmed records", taken)
	}
	if used := n.used(); len(lives) != sandboxes || math.Abs(used.VCPUSeconds-120*sandboxes) > 1e-3 || math.Abs(used.GiBSeconds-30*sandboxes) > 1e-3 {
		t.Errorf("%d sandboxes have used %+v", len(lives), used)
	}
}

func TestCursorThatWouldLeaveAGapIsRefused(t *testing.T) {
	n := newTenancy(t)
	c, ctx := n.replica(), t.Context()
	const sealed = events.RingSegments + 5
	const latest = (sealed + 1) * events.SegmentEvents
	must(nomadvar.Save(ctx, server.root, nomadvar.Path{Namespace: n.name, Name: events.LedgerPrefix + events.LedgerName}, 0, events.Ledger{Sealed: sealed, Events: make([]lifecycle.Event, events.SegmentEvents)}))(t)
	must(nomadvar.Save(ctx, server.root, events.SegmentAt(n.name, 5), 0, events.Segment{Number: 5, Events: make([]lifecycle.Event, events.SegmentEvents)}))(t)
	n.ranFor(c, time.Second)
	publishAll(t, newKeeper(c, nil), n.name)
	if events := n.eventsAfter(latest - 1); len(events) != 3 || events[2].Seq != latest+2 {
		t.Fatalf("across the overwritten segment come %+v", events)
	}

	for after, text := range map[uint64]string{5 * events.SegmentEvents: "are gone", 8 * events.SegmentEvents: "are gone", latest + 3: "no event"} {
		stream, err := c.Ledgers.Open(ctx, auth.System(n.name), events.Request{After: fmt.Sprint(after)})
		if err == nil {
			_, err = stream.Next(ctx)
		}
		wantFault(t, err, fault.EventsExpired, text)
	}
	if stream := must(c.Ledgers.Open(ctx, auth.System(n.name), events.Request{After: events.OldestEvent}))(t); stream.Cursor() != 7*events.SegmentEvents {
		t.Errorf("the oldest cursor is %d", stream.Cursor())
	}
}

func TestStreamOnAnotherReplicaWakes(t *testing.T) {
	n := newTenancy(t)
	reader, writer := n.replica(), n.replica()
	n.background(reader.Watch)
	stream := must(reader.Ledgers.Open(t.Context(), auth.System(n.name), events.Request{}))(t)
	n.ranFor(writer, time.Second)
	publishAll(t, newKeeper(writer, nil), n.name)
	check(t, stream.Wait(t.Context(), 2*time.Minute))
	if got := typesOf(must(stream.Next(t.Context()))(t)); got != "created paused" {
		t.Errorf("got %q", got)
	}
}

func TestUsageCountsRunningSandboxesBuildsAndTheStore(t *testing.T) {
	w := newWorld(t)
	c, ctx := w.replica(), t.Context()
	began := time.Now().Add(-time.Hour)
	r := lifecycle.Record{ID: "i" + hexid.Random(10), Tenant: w.name, Pool: "p", Building: "b", VCPUs: 1, MemoryMiB: 2048, StartedAt: began}
	check(t, c.Tracker.Insert(ctx, r))
	k := newKeeper(c, nil)
	check(t, k.Collector.Round(ctx, true))
	publishAll(t, k, w.name)
	usage, used := must(events.ReadUsage(ctx, server.root, w.name))(t), w.used()
	if size := must(w.repo.Size(ctx))(t); usage.Running != 1 || size == 0 || usage.Stored.Bytes != size ||
		math.Abs(used.VCPUSeconds-usage.AsOf.Sub(began).Seconds()) > 1e-3 || math.Abs(used.GiBSeconds-2*used.VCPUSeconds) > 1e-3 {
		t.Errorf("the usage is %+v", usage)
	}

	t.Log("It turns out to have ended long ago.")
	must(c.Records.Apply(ctx, w.name, r.ID, lifecycle.NoteEnd{At: began.Add(time.Minute)}))(t)
	publishAll(t, k, w.name)
	if used := w.used(); math.Abs(used.VCPUSeconds-60) > 1e-6 || len(w.eventsAfter(0)) != 0 || len(k.Publisher.TenantsToPublish()) != 0 {
		t.Errorf("the usage is %+v, and the events are %+v", used, w.eventsAfter(0))
	}
}

func TestPoolHasItsLastStarts(t *testing.T) {
	n := newTenancy(t)
	c, ctx := n.replica(), t.Context()
	n.register(n.parsePool("size = 3"))
	for i := range events.SegmentEvents + 2 {
		r := n.sandbox()
		if r.Pool, r.StartedAt = pool.DefaultPool, time.Unix(int64(i), 0); i == 0 {
			r.ColdReason = "it was the first"
		}
		check(t, c.Tracker.Insert(ctx, r))
	}
	k := newKeeper(c, nil)
	check(t, k.Round(ctx))
	publishAll(t, k, n.name)
	pools := must(c.Monitor.Statuses(ctx, n.name))(t)
	if len(pools) != 1 || pools[0].Wanted != 3 || pools[0].Unplaced != 3 || len(pools[0].Starts) != events.SegmentEvents+2 ||
		slices.IndexFunc(pools[0].Starts, func(e lifecycle.Event) bool { return e.ColdReason != "" }) != events.SegmentEvents+1 {
		t.Errorf("the pools are %s", encode(pools))
	}
}
