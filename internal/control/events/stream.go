package events

import (
	"context"
	"time"

	"github.com/yurt-sandbox/yurt/internal/control/nomadvar"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
)

// Stream reads a tenant's events in order. It is for one goroutine.
type Stream struct {
	ledgers *Ledgers
	tenant  string
	ledger  nomadvar.Row[Ledger]
	// After is the number of the last event that was read. Set it before the first Next to begin elsewhere than at the end.
	After uint64
}

// OpenStream returns a stream that stands after the last event so far.
func (ls *Ledgers) OpenStream(ctx context.Context, tenant string) (*Stream, error) {
	r, err := ls.Read(ctx, tenant)
	if err != nil {
		return nil, err
	}
	return &Stream{ledgers: ls, tenant: tenant, ledger: r, After: r.Value.latest()}, nil
}

// Rewind goes to the oldest event that is kept.
func (s *Stream) Rewind() { s.After = s.ledger.Value.earliest() }

// Check gives fault.EventsExpired if the stream cannot go on from where it stands without a gap.
func (s *Stream) Check() error {
	switch l := s.ledger.Value; {
	case s.After < l.earliest():
		return errExpired(s.After)
	case s.After > l.latest():
		return fault.New(fault.EventsExpired, "there has been no event %d, as the last is %d; the cursor is another tenant's, or Nomad's state was restored", s.After, l.latest())
	}
	return nil
}

// Next returns some of the next events. It returns none at the end of those that OpenStream or Wait knew of.
func (s *Stream) Next(ctx context.Context) ([]lifecycle.Event, error) {
	l := s.ledger.Value
	if err := s.Check(); err != nil || s.After == l.latest() {
		return nil, err
	}
	events, err := s.ledgers.EventsOf(ctx, s.tenant, l, min(s.After/SegmentEvents, l.Sealed))
	if err != nil {
		return nil, err
	}
	events = events[s.After+1-events[0].Seq:]
	s.After += uint64(len(events))
	return events, nil
}

// Wait returns once there may be more events, or after patience. It costs Nomad nothing, however many streams wait.
func (s *Stream) Wait(ctx context.Context, patience time.Duration) error {
	limit := time.After(patience)
	for {
		rung := s.ledgers.published.Next()
		if r, _ := s.ledgers.Table.Get(s.tenant, LedgerName); r.Index > s.ledger.Index {
			if r.Err == nil {
				s.ledger = r
			}
			return r.Err
		}
		select {
		case <-rung:
		case <-ctx.Done():
			return ctx.Err()
		case <-limit:
			if !s.ledgers.Table.Trusted() { // A stale cache is silent too, so check that Nomad answers.
				_, err := s.ledgers.Read(ctx, s.tenant)
				return err
			}
			return nil
		}
	}
}
