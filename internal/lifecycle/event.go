package lifecycle

import (
	"strings"
	"time"
)

// EventType says what happened to a sandbox.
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
