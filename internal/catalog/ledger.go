package catalog

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
)

// A tenant's latest events are in its ledger. Older ones are in segments, a ring of Variables.
const (
	ledgerPrefix   = "yurt/ledger/"
	ledgerName     = "head"
	segmentsPrefix = "yurt/events/"
	segmentEvents  = 32
	ringSegments   = 512
)

// ledger changes by one check-and-set for each batch of events. So an event gets its number,
// and its usage is counted, once, even while two replicas believe that they are the keeper.
type ledger struct {
	// Sealed is how many segments have been written, and Events are those that follow them.
	Sealed uint64  `json:"sealed,omitempty"`
	Events []Event `json:"events,omitempty"`
	// Taken has, by sandbox, the last event that is published and may still be in its record's outbox.
	Taken map[string]tally `json:"taken,omitempty"`

	// Settled is the usage up to each sandbox's last published event, and Open what came after that.
	Settled months `json:"settled,omitempty"`
	Open    months `json:"open,omitempty"`
	// Running counts the sandboxes that had a VM at the time AsOf.
	Running int       `json:"running,omitempty"`
	AsOf    time.Time `json:"as_of,omitzero"`
	Stored  Stored    `json:"stored,omitzero"`
}

type segment struct {
	Number uint64  `json:"number"`
	Events []Event `json:"events"`
}

// latest is the number of the last event.
func (l *ledger) latest() uint64 { return l.Sealed*segmentEvents + uint64(len(l.Events)) }

// earliest is the number of the last event that is gone. The oldest segment does not count, as it is the next to be overwritten.
func (l *ledger) earliest() uint64 {
	return (l.Sealed - min(l.Sealed, ringSegments-1)) * segmentEvents
}

func segmentAt(tenant string, number uint64) place {
	return place{tenant, fmt.Sprintf("%s%03d", segmentsPrefix, number%ringSegments)}
}

func (c *Catalog) readLedger(ctx context.Context, tenant string) (row[ledger], error) {
	r, err := c.ledgers.read(ctx, tenant, ledgerName)
	return r, errors.Join(err, r.err)
}

// seal copies a ledger's first events to their segment. Any keeper would write the same there.
func (c *Catalog) seal(ctx context.Context, tenant string, l *ledger) error {
	at := segmentAt(tenant, l.Sealed)
	var there segment
	index, err := load(ctx, c.nomad, at, &there)
	if err != nil {
		return err
	}
	if there.Number > l.Sealed { // This keeper is a whole ring behind, unless the ledger was purged.
		if now, err := c.readLedger(ctx, tenant); err != nil || now.value.Sealed != l.Sealed {
			return errors.Join(err, errChanged)
		}
	}
	if _, err := save(ctx, c.nomad, at, index, segment{l.Sealed, l.Events[:segmentEvents]}); err != nil {
		return err
	}
	l.Sealed, l.Events = l.Sealed+1, slices.Clone(l.Events[segmentEvents:])
	return nil
}

// eventsOf returns the events of one segment with their numbers. The last, l.Sealed, is in the ledger itself.
func (c *Catalog) eventsOf(ctx context.Context, tenant string, l *ledger, number uint64) ([]Event, error) {
	s := segment{number, slices.Clone(l.Events)}
	if number < l.Sealed {
		s = segment{}
		if _, err := load(ctx, c.nomad, segmentAt(tenant, number), &s); err != nil {
			return nil, err
		}
		if s.Number != number || len(s.Events) != segmentEvents {
			return nil, errExpired(number * segmentEvents)
		}
	}
	for i := range s.Events {
		s.Events[i].Seq = number*segmentEvents + uint64(i) + 1
	}
	return s.Events, nil
}

func errExpired(after uint64) error {
	return fault.New(fault.EventsExpired, "the events after %d are gone, as only a tenant's last %d are kept; "+
		"open a stream without a cursor, and then list the sandboxes to catch up", after, (ringSegments-1)*segmentEvents)
}

// Stream reads a tenant's events in order. It is for one goroutine.
type Stream struct {
	catalog *Catalog
	tenant  string
	ledger  row[ledger]
	// After is the number of the last event that was read. Set it before the first Next to begin elsewhere than at the end.
	After uint64
}

// OpenStream returns a stream that stands after the last event so far.
func (c *Catalog) OpenStream(ctx context.Context, tenant string) (*Stream, error) {
	r, err := c.readLedger(ctx, tenant)
	if err != nil {
		return nil, err
	}
	return &Stream{catalog: c, tenant: tenant, ledger: r, After: r.value.latest()}, nil
}

// Rewind goes to the oldest event that is kept.
func (s *Stream) Rewind() { s.After = s.ledger.value.earliest() }

// Check gives fault.EventsExpired if the stream cannot go on from where it stands without a gap.
func (s *Stream) Check() error {
	switch l := s.ledger.value; {
	case s.After < l.earliest():
		return errExpired(s.After)
	case s.After > l.latest():
		return fault.New(fault.EventsExpired, "there has been no event %d, as the last is %d; the cursor is another tenant's, or Nomad's state was restored", s.After, l.latest())
	}
	return nil
}

// Next returns some of the next events. It returns none at the end of those that OpenStream or Wait knew of.
func (s *Stream) Next(ctx context.Context) ([]Event, error) {
	l := s.ledger.value
	if err := s.Check(); err != nil || s.After == l.latest() {
		return nil, err
	}
	events, err := s.catalog.eventsOf(ctx, s.tenant, l, min(s.After/segmentEvents, l.Sealed))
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
		rung := s.catalog.published.next()
		if r, _ := s.catalog.ledgers.held(s.tenant, ledgerName); r.index > s.ledger.index {
			if r.err == nil {
				s.ledger = r
			}
			return r.err
		}
		select {
		case <-rung:
		case <-ctx.Done():
			return ctx.Err()
		case <-limit:
			if !s.catalog.ledgers.trusted() { // Silence must mean that nothing has happened.
				_, err := s.catalog.readLedger(ctx, s.tenant)
				return err
			}
			return nil
		}
	}
}

// bell wakes all who wait for it.
type bell struct {
	mu   sync.Mutex
	rung chan struct{}
}

// next returns a channel that is closed at the next ring.
func (b *bell) next() <-chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.rung == nil {
		b.rung = make(chan struct{})
	}
	return b.rung
}

func (b *bell) ring() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.rung != nil {
		close(b.rung)
		b.rung = nil
	}
}
