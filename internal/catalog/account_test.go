package catalog

import (
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

// life is a record that changes once a minute.
type life struct {
	*Record
	now time.Time
}

func newLife() *life {
	now := time.Date(2030, 1, 31, 23, 0, 0, 0, time.UTC)
	return &life{accounted(nil, &Record{ID: "i1", Tenant: "t", VCPUs: 1, StartedAt: now}, now), now}
}

func (l *life) then(change func(*Record)) *life {
	next := *l.Record
	l.now = l.now.Add(time.Minute)
	change(&next)
	l.Record = accounted(l.Record, &next, l.now)
	return l
}

func pauses(r *Record)  { r.State = Paused }
func resumes(r *Record) { r.State, r.Generation = Running, r.Generation+1 }
func ends(r *Record)    { r.State = Ended }

func (l *life) want(t *testing.T, types string, minutes int) {
	t.Helper()
	if got := typesOf(l.Account.Outbox); got != types || l.Account.Ran != time.Duration(minutes)*time.Minute {
		t.Errorf("got %q and %s, want %q and %d minutes", got, l.Account.Ran, types, minutes)
	}
}

func TestWhatChangesToARecordMean(t *testing.T) {
	newLife().then(func(r *Record) { r.Start.Beat++ }).then(ends).then(ends).want(t, "created ended", 2)
	newLife().then(pauses).then(pauses).then(ends).want(t, "created paused ended", 1)
	newLife().then(pauses).then(func(r *Record) { r.Generation++ }).want(t, "created paused resumed paused", 1)
	// The node's clock is behind the API's.
	newLife().then(func(r *Record) { r.State, r.Pause.Time = Paused, r.StartedAt.Add(-time.Hour) }).want(t, "created paused", 0)

	old := newLife()
	old.Account = Account{}
	old.then(pauses).then(resumes).then(ends).want(t, "paused resumed ended", 2)
}

func TestFullOutboxDropsEventsSaysSoAndLosesNoUsage(t *testing.T) {
	for _, metadata := range []int{0, maxRecordBytes - 2<<10} {
		l := newLife()
		l.Metadata = map[string]string{"a": strings.Repeat("x", metadata)}
		for range maxOutbox {
			l.then(pauses).then(resumes)
		}
		kept := len(l.Account.Outbox)
		if size := len(encode(l.Record)); kept > maxOutbox || kept < 2 || size > maxRecordBytes {
			t.Fatalf("%d events take the record to %d bytes", kept, size)
		}
		books := &ledger{Taken: map[string]tally{}, Settled: months{}}
		for books.Taken[l.ID] != l.Account.tally {
			books.Events = nil
			first := len(books.Taken) == 0
			if books.take([]row[Record]{{value: l.Record}}); first && books.Events[0].Missed != 2*maxOutbox+1-kept {
				t.Errorf("%d events are said to be missed, and %d are kept", books.Events[0].Missed, kept)
			}
		}
		if got := books.Settled["2030-01"].Plus(books.Settled["2030-02"]).VCPUSeconds; got != 60*maxOutbox {
			t.Errorf("the usage is %v", got)
		}
	}
}

func TestUsageIsSplitAtTheTurnOfAMonth(t *testing.T) {
	m, r := months{}, &Record{VCPUs: 2, MemoryMiB: 512}
	m.add(r, time.Date(2030, 1, 1, 0, 0, 10, 0, time.UTC), 30*time.Second)
	m.add(r, time.Date(2030, 1, 1, 1, 0, 0, 0, time.FixedZone("", 3600)), 4*time.Second)
	if got := string(encode(m)); got != `{"2029-12":{"vcpu_seconds":48,"gib_seconds":12},"2030-01":{"vcpu_seconds":20,"gib_seconds":5}}` {
		t.Errorf("got %s", got)
	}
	if m.add(r, time.Date(2035, 1, 1, 0, 0, 0, 0, time.UTC), 4*365*24*time.Hour); len(m) != keptMonths || m["2034-12"].VCPUSeconds == 0 {
		t.Errorf("%d months are kept", len(m))
	}
}

func TestLedgerOfTheLongestEventsFitsInAVariable(t *testing.T) {
	long := strings.Repeat("<é", 500)
	if text := clip(long); !utf8.ValidString(text) || len(encode(text)) > maxEventText || !strings.HasSuffix(text, "...") {
		t.Fatalf("clipped to %q", text)
	}
	books := &ledger{Taken: map[string]tally{}, Settled: months{}}
	for range segmentEvents {
		l := newLife()
		l.ID, l.Pool, l.Template, l.KeyID, l.NodeID, l.Account = "i"+randomHex(10), long, long, randomHex(8), randomHex(18), Account{}
		l.then(func(r *Record) {
			r.State, r.Pause = Paused, snapshot.Paused{Snapshot: randomHex(32), Reason: long}
		})
		l.Account.Outbox[0].ColdReason = clip(long)
		books.take([]row[Record]{{value: l.Record}})
	}
	books.Settled.add(&Record{VCPUs: 7, MemoryMiB: 777}, time.Now(), keptMonths*31*24*time.Hour)
	if books.Open = books.Settled; len(books.Events) != segmentEvents || len(encode(books)) > 56<<10 {
		t.Errorf("%d events take %d bytes", len(books.Events), len(encode(books)))
	}
}
