package service

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/yurt-sandbox/yurt/internal/catalog"
)

// OldestEvent is the cursor before the oldest event that is kept.
const OldestEvent = "oldest"

// Event is one change in a sandbox's life.
type Event = catalog.Event

// EventsRequest selects events.
type EventsRequest struct {
	// After is an event's number, OldestEvent, or empty for the events from now on.
	After   string
	Sandbox string // all by default
}

// Events is the caller's place among its tenant's events. It is for one goroutine.
type Events struct {
	stream *catalog.Stream
	hidden func(Event) bool
}

// Events opens a stream. It gives fault.EventsExpired if it could not go on from the cursor without a gap.
func (s *Service) Events(ctx context.Context, c Caller, r EventsRequest) (*Events, error) {
	if r.Sandbox != "" && !catalog.ValidID(r.Sandbox) {
		return nil, invalid("%.64q is not a sandbox's id", r.Sandbox)
	}
	stream, err := s.catalog.OpenStream(ctx, c.Tenant)
	if err != nil {
		return nil, err
	}
	if r.After == OldestEvent {
		stream.Rewind()
	} else if r.After != "" {
		if stream.After, err = strconv.ParseUint(r.After, 10, 64); err != nil {
			return nil, invalid("the cursor %.32q must be an event's id, or %q", r.After, OldestEvent)
		}
	}
	hidden := func(e Event) bool { return !c.Sees(e.KeyID, e.Pool) || (r.Sandbox != "" && r.Sandbox != e.Sandbox) }
	return &Events{stream, hidden}, stream.Check()
}

// Cursor is where another stream would go on. It also moves past the events that the caller does not get.
func (e *Events) Cursor() uint64 { return e.stream.After }

// Next returns some of the next events, or none if there are no more so far.
func (e *Events) Next(ctx context.Context) ([]Event, error) {
	for {
		events, err := e.stream.Next(ctx)
		if len(events) == 0 {
			return nil, err
		}
		if events = slices.DeleteFunc(events, e.hidden); len(events) > 0 {
			return events, nil
		}
	}
}

// Wait returns once there may be more events, or after patience.
func (e *Events) Wait(ctx context.Context, patience time.Duration) error {
	return e.stream.Wait(ctx, patience)
}
