// Package events tells tenants what has happened to their sandboxes, and what those have used.
//
// An event is first written into its sandbox's record, by the same check-and-set as the change that it reports.
// The leader's Publisher copies it from that outbox to the tenant's ledger, where it gets its number and streams read it.
package events

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/control/nomadvar"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

// Ledgers is a replica's cache of the tenants' ledgers. It is safe for concurrent use.
type Ledgers struct {
	Table *nomadvar.Table[Ledger]

	nomad     *nomad.Client
	published wait.Bell // wakes the streams
}

// NewLedgers returns an empty cache, which wakes the waiting streams whenever a ledger in it changes.
func NewLedgers(client *nomad.Client, log *slog.Logger) *Ledgers {
	ls := &Ledgers{Table: nomadvar.NewTable[Ledger](client, log, LedgerPrefix, nil), nomad: client}
	ls.Table.Indexed = func(_, _ nomadvar.Row[Ledger]) { ls.published.Ring() }
	return ls
}

// A tenant's latest events are in its ledger. Older ones are in segments, a ring of Variables.
const (
	LedgerPrefix   = "yurt/ledger/"
	LedgerName     = "head"
	SegmentsPrefix = "yurt/events/"
	SegmentEvents  = 32
	RingSegments   = 512
)

// Ledger changes by one check-and-set for each batch of events. So an event gets its number,
// and its usage is counted, once, even while two replicas believe that they are the leader.
type Ledger struct {
	// Sealed is how many segments have been written, and Events are those that follow them.
	Sealed uint64            `json:"sealed,omitempty"`
	Events []lifecycle.Event `json:"events,omitempty"`
	// Taken has, by sandbox, the last event that is published and may still be in its record's outbox.
	Taken map[string]lifecycle.Tally `json:"taken,omitempty"`

	// Settled is the usage up to each sandbox's last published event, and Open what came after that.
	Settled months `json:"settled,omitempty"`
	Open    months `json:"open,omitempty"`
	// Running counts the sandboxes that had a VM at the time AsOf.
	Running int       `json:"running,omitempty"`
	AsOf    time.Time `json:"as_of,omitzero"`
	Stored  Stored    `json:"stored,omitzero"`
}

// Segment is SegmentEvents consecutive events that have left the ledger. Number tells it from an older one at the same path.
type Segment struct {
	Number uint64            `json:"number"`
	Events []lifecycle.Event `json:"events"`
}

// latest is the number of the last event.
func (l *Ledger) latest() uint64 { return l.Sealed*SegmentEvents + uint64(len(l.Events)) }

// earliest is the number of the last event that is gone. The oldest segment does not count, as it is the next to be overwritten.
func (l *Ledger) earliest() uint64 {
	return (l.Sealed - min(l.Sealed, RingSegments-1)) * SegmentEvents
}

// SegmentAt returns a segment's path in the ring, which it shares with the segment RingSegments later.
func SegmentAt(tenant string, number uint64) nomadvar.Path {
	return nomadvar.Path{Namespace: tenant, Name: fmt.Sprintf("%s%03d", SegmentsPrefix, number%RingSegments)}
}

// Read fetches a tenant's ledger from Nomad, not from the cache. A ledger that cannot be decoded is an error.
func (ls *Ledgers) Read(ctx context.Context, tenant string) (nomadvar.Row[Ledger], error) {
	r, err := ls.Table.Read(ctx, tenant, LedgerName)
	return r, errors.Join(err, r.Err)
}

// seal copies a ledger's first events to their segment. Any leader would write the same there.
func (ls *Ledgers) seal(ctx context.Context, tenant string, l *Ledger) error {
	at := SegmentAt(tenant, l.Sealed)
	var there Segment
	index, err := nomadvar.Load(ctx, ls.nomad, at, &there)
	if err != nil {
		return err
	}
	if there.Number > l.Sealed { // This leader is a whole ring behind, unless the ledger was purged.
		if now, err := ls.Read(ctx, tenant); err != nil || now.Value.Sealed != l.Sealed {
			return errors.Join(err, nomadvar.ErrChanged)
		}
	}
	if _, err := nomadvar.Save(ctx, ls.nomad, at, index, Segment{l.Sealed, l.Events[:SegmentEvents]}); err != nil {
		return err
	}
	l.Sealed, l.Events = l.Sealed+1, slices.Clone(l.Events[SegmentEvents:])
	return nil
}

// EventsOf returns the events of one segment with their numbers. The last, l.Sealed, is in the ledger itself.
func (ls *Ledgers) EventsOf(ctx context.Context, tenant string, l *Ledger, number uint64) ([]lifecycle.Event, error) {
	s := Segment{number, slices.Clone(l.Events)}
	if number < l.Sealed {
		s = Segment{}
		if _, err := nomadvar.Load(ctx, ls.nomad, SegmentAt(tenant, number), &s); err != nil {
			return nil, err
		}
		if s.Number != number || len(s.Events) != SegmentEvents {
			return nil, errExpired(number * SegmentEvents)
		}
	}
	for i := range s.Events {
		s.Events[i].Seq = number*SegmentEvents + uint64(i) + 1
	}
	return s.Events, nil
}

func errExpired(after uint64) error {
	return fault.New(fault.EventsExpired, "the events after %d are gone, as only a tenant's last %d are kept; "+
		"open a stream without a cursor, and then list the sandboxes to catch up", after, (RingSegments-1)*SegmentEvents)
}
