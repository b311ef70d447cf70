package events

import (
	"encoding/json"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/yurt-sandbox/yurt/internal/control/nomadvar"
	"github.com/yurt-sandbox/yurt/internal/hexid"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
)

// life is a record that changes once a minute.
type life struct {
	*lifecycle.Record
	now time.Time
}

func newLife() *life {
	now := time.Date(2030, 1, 31, 23, 0, 0, 0, time.UTC)
	return &life{lifecycle.Accounted(nil, &lifecycle.Record{ID: "i1", Tenant: "t", VCPUs: 1, StartedAt: now}, now), now}
}

func (l *life) then(t *testing.T, changes ...lifecycle.Change) *life {
	next := *l.Record
	l.now = l.now.Add(time.Minute)
	for _, change := range changes {
		var err error
		if next, err = next.Apply(change, l.now); err != nil {
			t.Fatal(err)
		}
	}
	l.Record = lifecycle.Accounted(l.Record, &next, l.now)
	return l
}

func (l *life) pauseAndResume(t *testing.T) {
	l.then(t, lifecycle.NotePause{Pause: lifecycle.Pause{Generation: l.Generation}})
	l.then(t, lifecycle.TakeStart{By: "h", Generation: l.Generation}, lifecycle.IssueGeneration{Holder: "h"}, lifecycle.FinishStart{Holder: "h"})
}

func encode(value any) []byte {
	text, _ := json.Marshal(value) // the tests' values always encode
	return text
}

func TestFullOutboxDropsEventsSaysSoAndLosesNoUsage(t *testing.T) {
	for _, metadata := range []int{0, lifecycle.MaxRecordBytes - 2<<10} {
		l := newLife()
		l.Metadata = map[string]string{"a": strings.Repeat("x", metadata)}
		for range lifecycle.MaxOutbox {
			l.pauseAndResume(t)
		}
		kept := len(l.Account.Outbox)
		if size := len(encode(l.Record)); kept > lifecycle.MaxOutbox || kept < 2 || size > lifecycle.MaxRecordBytes {
			t.Fatalf("%d events take the record to %d bytes", kept, size)
		}
		books := &Ledger{Taken: map[string]lifecycle.Tally{}, Settled: months{}}
		for books.Taken[l.ID] != l.Account.Tally {
			books.Events = nil
			first := len(books.Taken) == 0
			if books.take([]nomadvar.Row[lifecycle.Record]{{Value: l.Record}}); first && books.Events[0].Missed != 2*lifecycle.MaxOutbox+1-kept {
				t.Errorf("%d events are said to be missed, and %d are kept", books.Events[0].Missed, kept)
			}
		}
		if got := books.Settled["2030-01"].Plus(books.Settled["2030-02"]).VCPUSeconds; got != 60*lifecycle.MaxOutbox {
			t.Errorf("the usage is %v", got)
		}
	}
}

func TestUsageIsSplitAtTheTurnOfAMonth(t *testing.T) {
	m, r := months{}, &lifecycle.Record{VCPUs: 2, MemoryMiB: 512}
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
	if text := lifecycle.Clip(long); !utf8.ValidString(text) || len(encode(text)) > lifecycle.MaxEventText || !strings.HasSuffix(text, "...") {
		t.Fatalf("clipped to %q", text)
	}
	books := &Ledger{Taken: map[string]lifecycle.Tally{}, Settled: months{}}
	for range SegmentEvents {
		l := newLife()
		l.ID, l.Pool, l.Template, l.KeyID, l.NodeID, l.Account = "i"+hexid.Random(10), long, long, hexid.Random(8), hexid.Random(18), lifecycle.Account{}
		l.then(t, lifecycle.NotePause{Pause: lifecycle.Pause{Snapshot: hexid.Random(32), Reason: long}})
		l.Account.Outbox[0].ColdReason = lifecycle.Clip(long)
		books.take([]nomadvar.Row[lifecycle.Record]{{Value: l.Record}})
	}
	for range MaxUntrimmed {
		books.Taken["i"+hexid.Random(10)] = lifecycle.Tally{Events: 99_999, Ran: 365 * 24 * time.Hour}
	}
	books.Settled.add(&lifecycle.Record{VCPUs: 7, MemoryMiB: 777}, time.Now(), keptMonths*31*24*time.Hour)
	if books.Open = books.Settled; len(books.Events) != SegmentEvents || len(encode(books)) > 56<<10 {
		t.Errorf("%d events take %d bytes", len(books.Events), len(encode(books)))
	}
}
