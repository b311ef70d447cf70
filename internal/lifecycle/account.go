package lifecycle

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"
	"time"
)

const (
	// MaxOutbox bounds the events that wait in a record.
	MaxOutbox = 64
	// MaxRecordBytes is the size above which a record drops waiting events. It leaves room in a Variable's 64 KiB.
	MaxRecordBytes = 63 << 10
)

// Account is a record's part in events and usage. An event is written by the same check-and-set as the change
// that it reports, so neither happens without the other, and a create needs no further write.
type Account struct {
	Tally
	// Since is when its VM started. It is zero while it has none.
	Since time.Time `json:"since,omitzero"`
	// Outbox has the events that may not be in the tenant's ledger yet, and Published is the last that was trimmed from it.
	Outbox    []Event `json:"outbox,omitempty"`
	Published Tally   `json:"published,omitzero"`
}

// Accounted returns r with the events that lead to it from old, which is nil for a new record.
func Accounted(old, r *Record, now time.Time) *Record {
	events := eventsBetween(old, r, now.UTC())
	if len(events) == 0 {
		return r
	}
	next := *r
	a := &next.Account
	if old != nil {
		*a = old.Account
		a.Outbox = slices.Clone(a.Outbox)
	}
	for _, e := range events {
		if !a.Since.IsZero() {
			a.Ran += max(0, e.Time.Sub(a.Since))
		}
		if a.Since = (time.Time{}); e.Type.Starts() || e.Type == EventFound {
			a.Since = e.Time
		}
		a.Events++
		e.Tally, e.Pool, e.NodeID = a.Tally, Clip(r.Pool), r.NodeID
		e.Reason, e.ColdReason = Clip(e.Reason), Clip(e.ColdReason)
		a.Outbox = append(a.Outbox, e)
	}
	// Each event has the whole running time so far, so dropping one loses no usage.
	for len(a.Outbox) > MaxOutbox || (len(a.Outbox) > 1 && len(encode(next)) > MaxRecordBytes) {
		a.Outbox = a.Outbox[1:]
	}
	return &next
}

// eventsBetween is the one place that says what a change to a record means.
func eventsBetween(old, r *Record, now time.Time) (events []Event) {
	if old == nil {
		events = append(events, Event{Type: EventCreated, Time: cmp.Or(r.StartedAt.UTC(), now), Snapshot: r.Origin, ColdReason: r.ColdReason})
		old = &Record{Generation: r.Generation}
	}
	paused := Event{Type: EventPaused, Time: cmp.Or(r.Pause.Time.UTC(), now), Snapshot: r.Pause.Snapshot, Code: r.Pause.Code, Reason: r.Pause.Reason}
	switch {
	case old.state == Ended:
	case r.state == Ended:
		events = append(events, Event{Type: EventEnded, Time: cmp.Or(r.Ending.At.UTC(), now), Code: r.Ending.Code, Reason: r.Ending.Reason})
	case r.Generation != old.Generation && r.state == Paused:
		// It started and paused again while no replica was looking.
		started := startOf(old, r, paused.Time)
		started.ColdReason = ""
		events = append(events, started, paused)
	case r.Generation != old.Generation:
		events = append(events, startOf(old, r, now))
	case old.state == Running && r.state == Paused:
		events = append(events, paused)
	case !old.Lost() && r.Lost():
		events = append(events, Event{Type: EventLost, Time: r.Suspicion.Since, Code: NodeDown, Reason: "its node is down, and it has no rolling snapshot"})
	case old.Lost() && !r.Lost():
		events = append(events, Event{Type: EventFound, Time: now, Reason: "its node is back"})
	}
	return events
}

func startOf(old, r *Record, at time.Time) Event {
	e := Event{Type: EventResumed, Time: at, Snapshot: old.Pause.Snapshot, ColdReason: r.ColdReason}
	switch {
	case !old.Start.To.IsZero():
		e.Type, e.Snapshot = EventRewound, ""
	case old.Move.Cause == CauseNodeDown:
		e.Type, e.Lost = EventRecovered, old.Move.Lost
	case old.Move.Cause == CauseReboot:
		e.Type = EventRebooted
	case old.Moving():
		e.Type = EventMoved
	}
	return e
}

func encode(value any) []byte {
	text, _ := json.Marshal(value) // a record and a string always encode
	return text
}

type EventType string

// The types of events. docs/using/events.md describes them.
const (
	EventCreated   EventType = "created"
	EventPaused    EventType = "paused"
	EventResumed   EventType = "resumed"
	EventRewound   EventType = "rewound"
	EventMoved     EventType = "moved"
	EventRecovered EventType = "recovered"
	EventRebooted  EventType = "rebooted"
	EventLost      EventType = "lost"
	EventFound     EventType = "found"
	EventEnded     EventType = "ended"
)

// Starts reports whether such an event claims a slot.
func (t EventType) Starts() bool {
	return t == EventCreated || t == EventResumed || t == EventRewound || t == EventMoved || t == EventRecovered || t == EventRebooted
}

// Event is one change in a sandbox's life.
type Event struct {
	// Seq counts a tenant's events from 1. It is not stored, as it follows from the event's place.
	Seq  uint64    `json:"-"`
	Type EventType `json:"type"`
	Time time.Time `json:"time"`

	// These three are left out while the event is in its record.
	Sandbox  string `json:"sandbox,omitempty"`
	KeyID    string `json:"key_id,omitempty"`
	Template string `json:"template,omitempty"`

	Pool   string `json:"pool,omitempty"`
	NodeID string `json:"node_id,omitempty"`
	// Snapshot is the one that it paused at, or started from.
	Snapshot   string `json:"snapshot,omitempty"`
	Code       Reason `json:"code,omitempty"`
	Reason     string `json:"reason,omitempty"`
	ColdReason string `json:"cold_reason,omitempty"`
	// Lost is the time that a recovery took from the sandbox.
	Lost time.Duration `json:"lost,omitempty"`

	Tally
	// Missed is how many of the sandbox's events before this one its record had no room for.
	Missed int `json:"missed,omitempty"`
}

// Tally is how far a sandbox's life has come. Both parts only grow.
type Tally struct {
	Events int `json:"n,omitempty"`
	// Ran is the time for which it has had a VM, up to its last event.
	Ran time.Duration `json:"ran,omitempty"`
}

// MaxEventText keeps a segment of events within one Variable.
const MaxEventText = 256

// Clip cuts text so that it takes at most MaxEventText bytes as JSON.
func Clip(text string) string {
	const mark = "..."
	if len(encode(text)) <= MaxEventText {
		return text
	}
	for text = text[:min(len(text), MaxEventText)]; ; text = text[:len(text)-1] {
		if cut := strings.ToValidUTF8(text, "") + mark; len(encode(cut)) <= MaxEventText {
			return cut
		}
	}
}
