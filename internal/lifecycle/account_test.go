package lifecycle

import (
	"strings"
	"testing"
	"time"
)

// life is a record that changes once a minute.
type life struct {
	*Record
	now time.Time
}

func newLife() *life {
	now := time.Date(2030, 1, 31, 23, 0, 0, 0, time.UTC)
	return &life{Accounted(nil, &Record{ID: "i1", Tenant: "t", VCPUs: 1, StartedAt: now}, now), now}
}

func (l *life) then(change func(*Record)) *life {
	next := *l.Record
	l.now = l.now.Add(time.Minute)
	change(&next)
	l.Record = Accounted(l.Record, &next, l.now)
	return l
}

func pauses(r *Record) { r.state = Paused }

func resumes(r *Record) { r.state, r.Generation = Running, r.Generation+1 }

func ends(r *Record) { r.state = Ended }

func (l *life) want(t *testing.T, types string, minutes int) {
	t.Helper()
	var all []string
	for _, e := range l.Account.Outbox {
		all = append(all, string(e.Type))
	}
	if got := strings.Join(all, " "); got != types || l.Account.Ran != time.Duration(minutes)*time.Minute {
		t.Errorf("got %q and %s, want %q and %d minutes", got, l.Account.Ran, types, minutes)
	}
}

func TestWhatChangesToARecordMean(t *testing.T) {
	newLife().then(func(r *Record) { r.Start.Beat++ }).then(ends).then(ends).want(t, "created ended", 2)
	newLife().then(pauses).then(pauses).then(ends).want(t, "created paused ended", 1)
	newLife().then(pauses).then(func(r *Record) { r.Generation++ }).want(t, "created paused resumed paused", 1)
	// The node's clock is behind the API's.
	newLife().then(func(r *Record) { r.state, r.Pause.Time = Paused, r.StartedAt.Add(-time.Hour) }).want(t, "created paused", 0)

	newLife().then(pauses).then(resumes).then(ends).want(t, "created paused resumed ended", 2)
}
