package events

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/control/nomadvar"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

// OldestEvent is the cursor before the oldest event that is kept.
const OldestEvent = "oldest"

type Request struct {
	// After is an event's number, OldestEvent, or empty for the events from now on.
	After   string
	Sandbox string // all by default
}

// Feed is the caller's place among its tenant's events. It is for one goroutine.
type Feed struct {
	ledgers *Ledgers
	tenant  string
	ledger  nomadvar.Row[Ledger]
	after   uint64 // the number of the last event that was read
	hidden  func(lifecycle.Event) bool
}

// Open returns a feed of the events that c may see. It gives fault.EventsExpired if some after the cursor are gone.
func (ls *Ledgers) Open(ctx context.Context, c auth.Caller, r Request) (*Feed, error) {
	if r.Sandbox != "" && !snapshot.ValidSandbox(r.Sandbox) {
		return nil, fault.Invalidf("%.64q is not a sandbox's id", r.Sandbox)
	}
	head, err := ls.Read(ctx, c.Tenant)
	if err != nil {
		return nil, err
	}
	f := &Feed{ledgers: ls, tenant: c.Tenant, ledger: head, after: head.Value.latest(), hidden: func(e lifecycle.Event) bool {
		return !c.Sees(e.KeyID, e.Pool) || (r.Sandbox != "" && r.Sandbox != e.Sandbox)
	}}
	if r.After == OldestEvent {
		f.after = head.Value.earliest()
	} else if r.After != "" {
		if f.after, err = strconv.ParseUint(r.After, 10, 64); err != nil {
			return nil, fault.Invalidf("the cursor %.32q must be an event's id, or %q", r.After, OldestEvent)
		}
	}
	return f, f.check()
}

// Cursor is where another feed would go on. It also moves past the events that the caller does not get.
func (f *Feed) Cursor() uint64 { return f.after }

// Next returns some of the next events. It returns none at the end of those that Open or Wait knew of.
func (f *Feed) Next(ctx context.Context) ([]lifecycle.Event, error) {
	for l := f.ledger.Value; ; {
		if err := f.check(); err != nil || f.after == l.latest() {
			return nil, err
		}
		events, err := f.ledgers.EventsOf(ctx, f.tenant, l, min(f.after/SegmentEvents, l.Sealed))
		if err != nil {
			return nil, err
		}
		events = events[f.after+1-events[0].Seq:]
		f.after += uint64(len(events))
		if events = slices.DeleteFunc(events, f.hidden); len(events) > 0 {
			return events, nil
		}
	}
}

// check gives fault.EventsExpired if the feed cannot go on from where it stands without a gap.
func (f *Feed) check() error {
	switch l := f.ledger.Value; {
	case f.after < l.earliest():
		return errExpired(f.after)
	case f.after > l.latest():
		return fault.New(fault.EventsExpired, "there has been no event %d, as the last is %d; the cursor is another tenant's, or Nomad's state was restored", f.after, l.latest())
	}
	return nil
}

// Wait returns once there may be more events, or after patience. It costs Nomad nothing, however many streams wait.
func (f *Feed) Wait(ctx context.Context, patience time.Duration) error {
	limit := time.After(patience)
	for {
		rung := f.ledgers.published.Next()
		if r, _ := f.ledgers.Table.Get(f.tenant, LedgerName); r.Index > f.ledger.Index {
			if r.Err == nil {
				f.ledger = r
			}
			return r.Err
		}
		select {
		case <-rung:
		case <-ctx.Done():
			return ctx.Err()
		case <-limit:
			if !f.ledgers.Table.Trusted() { // A stale cache is silent too, so check that Nomad answers.
				_, err := f.ledgers.Read(ctx, f.tenant)
				return err
			}
			return nil
		}
	}
}
