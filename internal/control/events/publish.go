package events

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/yurt-sandbox/yurt/internal/control/nomadvar"
	"github.com/yurt-sandbox/yurt/internal/control/records"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/sorted"
)

// Publisher copies events from the records to the ledgers. It is the leader's.
type Publisher struct {
	Records *records.Mirror
	Ledgers *Ledgers
	// Stored returns the last measured size of each tenant's part of the store.
	Stored func() map[string]Stored
}

const (
	// publishFor bounds the publishing in one round, so that a backlog does not hold up the pools.
	publishFor = 2 * time.Second
	// MaxUntrimmed is how many of a tenant's records may keep published events in their outboxes. Trimming an outbox is a
	// write, which a sandbox that soon ends never needs. But each untrimmed one takes room in the ledger.
	MaxUntrimmed = 96
)

func (pb *Publisher) Publish(ctx context.Context) error {
	until := time.Now().Add(publishFor)
	var tenants errgroup.Group
	tenants.SetLimit(nomadvar.ParallelReads)
	for _, tenant := range pb.TenantsToPublish() {
		tenants.Go(func() error {
			for {
				err := pb.publishBatch(ctx, tenant)
				if err != nil || len(pb.Unpublished(tenant)) == 0 || time.Now().After(until) {
					return nomadvar.IgnoreChanged(err)
				}
			}
		})
	}
	return tenants.Wait()
}

// publishBatch publishes as many events as the ledger has room for.
//
// A former leader may still be publishing, so the ledger is read before the records. If the other leader published an event
// before that read, the event is in Taken or has left its outbox. If it did so afterwards, the check-and-set on the ledger
// fails. Either way no event is published twice.
func (pb *Publisher) publishBatch(ctx context.Context, tenant string) error {
	head, err := pb.Ledgers.Read(ctx, tenant)
	if err != nil {
		return err
	}
	l := new(*head.Value)
	l.Events, l.Settled = slices.Clone(l.Events), l.Settled.plus(nil)
	if len(l.Events) >= SegmentEvents {
		if err := pb.Ledgers.seal(ctx, tenant, l); err != nil {
			return err
		}
	}
	rows, err := pb.readOutboxes(ctx, tenant, l)
	if err != nil {
		return err
	}
	l.take(rows)
	pb.meter(tenant, l)
	head.Value = l
	if _, err := pb.Ledgers.Table.Save(ctx, head); err != nil {
		return err
	}
	return pb.trimOldest(ctx, tenant, l)
}

// Unpublished returns a tenant's records that have events which its ledger lacks, as far as the caches show.
func (pb *Publisher) Unpublished(tenant string) []records.Row {
	return slices.DeleteFunc(pb.Records.WithOutbox(tenant), pb.Ledgers.HasEventsOf)
}

// readOutboxes returns, fresh from Nomad, the records whose unpublished events have waited longest.
func (pb *Publisher) readOutboxes(ctx context.Context, tenant string, l *Ledger) ([]records.Row, error) {
	if err := pb.forgetTrimmed(ctx, tenant, l); err != nil {
		return nil, err
	}
	waiting := slices.DeleteFunc(pb.Records.WithOutbox(tenant), l.hasEventsOf)
	slices.SortStableFunc(waiting, func(a, b records.Row) int { return l.unpublished(a)[0].Time.Compare(l.unpublished(b)[0].Time) })
	ids := map[string]bool{}
	room := MaxUntrimmed + SegmentEvents - len(l.Taken) // it runs out only while trims fail
	for _, r := range waiting[:max(0, min(len(waiting), SegmentEvents-len(l.Events), room))] {
		ids[r.Name] = true
	}
	if err := pb.Records.Refresh(ctx, tenant, ids); err != nil {
		return nil, err
	}
	var rows []records.Row
	for id := range sorted.Map(ids) {
		if r, _ := pb.Records.Get(tenant, id); records.HasOutbox(r) {
			rows = append(rows, r)
		}
	}
	return rows, nil
}

// forgetTrimmed drops from l.Taken the sandboxes whose records are gone, or know what the entry does. Keeping an entry is always safe,
// so it asks Nomad only about the records that the cache lacks, or has in a form older than the entry.
func (pb *Publisher) forgetTrimmed(ctx context.Context, tenant string, l *Ledger) error {
	unsure := map[string]bool{}
	for id, taken := range l.Taken {
		if r, _ := pb.Records.Get(tenant, id); snapshot.ValidSandbox(id) && (r.Value == nil || r.Value.Account.Events < taken.Events) {
			unsure[id] = true
		}
	}
	if err := pb.Records.Refresh(ctx, tenant, unsure); err != nil {
		return err
	}
	kept := map[string]lifecycle.Tally{}
	for id, taken := range l.Taken {
		if r, _ := pb.Records.Get(tenant, id); r.Err != nil || records.HasOutbox(r) && r.Value.Account.Published.Events < taken.Events {
			kept[id] = taken
		}
	}
	l.Taken = kept
	return nil
}

// unpublished returns the events of a record's outbox that the ledger lacks.
func (l *Ledger) unpublished(r records.Row) []lifecycle.Event {
	outbox, last := r.Value.Account.Outbox, l.publishedOf(r.Value)
	for len(outbox) > 0 && outbox[0].Events <= last.Events {
		outbox = outbox[1:]
	}
	return outbox
}

func (l *Ledger) hasEventsOf(r records.Row) bool {
	return !records.HasOutbox(r) || len(l.unpublished(r)) == 0
}

// HasEventsOf reports whether the cached ledger has all of a record's events, so that the record may go.
func (ls *Ledgers) HasEventsOf(r records.Row) bool {
	head, _ := ls.Table.Get(r.Tenant, LedgerName)
	return cmp.Or(head.Value, new(Ledger)).hasEventsOf(r)
}

// publishedOf returns the last of a record's events that the ledger has.
func (l *Ledger) publishedOf(r *lifecycle.Record) lifecycle.Tally {
	if taken := l.Taken[r.ID]; taken.Events > r.Account.Published.Events {
		return taken
	}
	return r.Account.Published
}

// take adds the records' new events, by their times as far as each sandbox's own order allows, and counts their usage.
func (l *Ledger) take(rows []records.Row) {
	type queued struct {
		lifecycle.Event
		of  *lifecycle.Record
		due time.Time
	}
	var queue []queued
	for _, r := range rows {
		var due time.Time
		for _, e := range r.Value.Account.Outbox {
			if e.Time.After(due) {
				due = e.Time
			}
			queue = append(queue, queued{e, r.Value, due})
		}
	}
	slices.SortStableFunc(queue, func(a, b queued) int { return a.due.Compare(b.due) })
	for _, q := range queue {
		last := l.publishedOf(q.of)
		if q.Events <= last.Events || len(l.Events) >= SegmentEvents {
			continue
		}
		l.Taken[q.of.ID] = q.Tally
		l.Settled.add(q.of, q.Time, q.Ran-last.Ran)
		if q.of.Building == "" {
			q.Sandbox, q.KeyID, q.Template, q.Missed = q.of.ID, lifecycle.Clip(q.of.KeyID), lifecycle.Clip(q.of.Template), q.Events-last.Events-1
			l.Events = append(l.Events, q.Event)
		}
	}
}

// trimOldest trims records until at most MaxUntrimmed are left in l.Taken. The next batch drops their entries.
func (pb *Publisher) trimOldest(ctx context.Context, tenant string, l *Ledger) error {
	untrimmed := slices.DeleteFunc(pb.Records.WithOutbox(tenant), func(r records.Row) bool { return l.Taken[r.Name].Events == 0 })
	slices.SortStableFunc(untrimmed, func(a, b records.Row) int { return a.Value.StartedAt.Compare(b.Value.StartedAt) })
	var trims errgroup.Group
	trims.SetLimit(nomadvar.ParallelReads)
	for _, r := range untrimmed[:max(0, min(len(untrimmed), len(l.Taken)-MaxUntrimmed))] {
		trims.Go(func() error { return pb.trim(ctx, r, l.Taken[r.Name]) })
	}
	return trims.Wait()
}

// trim takes the published events out of a record. It bypasses the journal, since other replicas need not hear of that.
func (pb *Publisher) trim(ctx context.Context, r records.Row, taken lifecycle.Tally) error {
	trimmed := *r.Value
	a := &trimmed.Account
	if taken.Events > a.Published.Events {
		a.Published = taken
	}
	a.Outbox = slices.DeleteFunc(slices.Clone(a.Outbox), func(e lifecycle.Event) bool { return e.Events <= a.Published.Events })
	if len(a.Outbox) == len(r.Value.Account.Outbox) {
		return nil
	}
	r.Value = &trimmed
	_, err := pb.Records.Table.Save(ctx, r)
	if errors.Is(err, nomadvar.ErrChanged) { // as when a former leader has trimmed it
		_, err = pb.Records.Read(ctx, r.Tenant, r.Name)
	}
	return err
}

// TenantsToPublish returns those with events that wait, and those whose usage is to be brought up to date.
func (pb *Publisher) TenantsToPublish() (due []string) {
	tenants := pb.Records.TenantsAtWork()
	stored := pb.Stored()
	for tenant := range stored {
		tenants[tenant] = true
	}
	for _, r := range pb.Ledgers.Table.Cached(LedgerName) {
		tenants[r.Tenant] = true
	}
	for _, tenant := range slices.Sorted(maps.Keys(tenants)) {
		head, _ := pb.Ledgers.Table.Get(tenant, LedgerName)
		l := cmp.Or(head.Value, new(Ledger))
		size, measured := stored[tenant]
		if len(pb.Unpublished(tenant)) > 0 || (measured && (size.Bytes != l.Stored.Bytes || l.Stored.At.IsZero())) ||
			(time.Since(l.AsOf).Abs() > meterEvery && (l.Running > 0 || slices.ContainsFunc(pb.Records.Awake(tenant), hasVM))) {
			due = append(due, tenant)
		}
	}
	return due
}

func hasVM(r records.Row) bool { return !r.Value.Account.Since.IsZero() }
