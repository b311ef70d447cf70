package events

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

// OldestEvent is the cursor before the oldest event that is kept.
const OldestEvent = "oldest"

// Request selects events.
type Request struct {
	// After is an event's number, OldestEvent, or empty for the events from now on.
	After   string
	Sandbox string // all by default
}

// Feed is the caller's place among its tenant's events. It is for one goroutine.
type Feed struct {
	stream *Stream
	hidden func(lifecycle.Event) bool
}

// Open returns a feed of the events that c may see. It gives fault.EventsExpired if some after the cursor are gone.
func (ls *Ledgers) Open(ctx context.Context, c auth.Caller, r Request) (*Feed, error) {
	if r.Sandbox != "" && !snapshot.ValidSandbox(r.Sandbox) {
		return nil, fault.Invalidf("%.64q is not a sandbox's id", r.Sandbox)
	}
	stream, err := ls.OpenStream(ctx, c.Tenant)
	if err != nil {
		return nil, err
	}
	if r.After == OldestEvent {
		stream.Rewind()
	} else if r.After != "" {
		if stream.After, err = strconv.ParseUint(r.After, 10, 64); err != nil {
			return nil, fault.Invalidf("the cursor %.32q must be an event's id, or %q", r.After, OldestEvent)
		}
	}
	hidden := func(e lifecycle.Event) bool {
		return !c.Sees(e.KeyID, e.Pool) || (r.Sandbox != "" && r.Sandbox != e.Sandbox)
	}
	return &Feed{stream, hidden}, stream.Check()
}

// Cursor is where another stream would go on. It also moves past the events that the caller does not get.
func (e *Feed) Cursor() uint64 { return e.stream.After }

// Next returns some of the next events, or none if there are no more so far.
func (e *Feed) Next(ctx context.Context) ([]lifecycle.Event, error) {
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
func (e *Feed) Wait(ctx context.Context, patience time.Duration) error {
	return e.stream.Wait(ctx, patience)
}
