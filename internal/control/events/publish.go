package events

import (
	"cmp"
	"context"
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

// Publisher moves events from the records to the ledgers. It is the leader's.
type Publisher struct {
	Records *records.Mirror
	Ledgers *Ledgers
	// Stored returns the last measured size of each tenant's part of the store.
	Stored func() map[string]Stored
}

// publishFor bounds the publishing in one round, so that a backlog does not hold up the pools.
const publishFor = 2 * time.Second

func (pb *Publisher) Publish(ctx context.Context) error {
	until := time.Now().Add(publishFor)
	var tenants errgroup.Group
	tenants.SetLimit(nomadvar.ParallelReads)
	for _, tenant := range pb.TenantsToPublish() {
		tenants.Go(func() error {
			for {
				err := pb.publishBatch(ctx, tenant)
				if err != nil || len(pb.Records.Unpublished(tenant)) == 0 || time.Now().After(until) {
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
	var trims errgroup.Group
	trims.SetLimit(nomadvar.ParallelReads)
	for _, r := range rows {
		trims.Go(func() error { return pb.trim(ctx, r, l.Taken[r.Name]) })
	}
	return trims.Wait()
}

// readOutboxes returns, fresh from Nomad, the records whose events have waited longest. It also drops from l.Taken the
// sandboxes whose outboxes are empty.
func (pb *Publisher) readOutboxes(ctx context.Context, tenant string, l *Ledger) ([]nomadvar.Row[lifecycle.Record], error) {
	waiting := pb.Records.Unpublished(tenant)
	slices.SortFunc(waiting, func(a, b nomadvar.Row[lifecycle.Record]) int {
		return a.Value.Account.Outbox[0].Time.Compare(b.Value.Account.Outbox[0].Time)
	})
	ids := map[string]bool{}
	for _, r := range waiting[:min(len(waiting), max(0, SegmentEvents-len(l.Events)))] {
		ids[r.Name] = true
	}
	for id, taken := range l.Taken {
		if r, _ := pb.Records.Get(tenant, id); snapshot.ValidSandbox(id) && (r.Value == nil || r.Value.Account.Published.Events < taken.Events) {
			ids[id] = true
		}
	}
	if err := pb.Records.Refresh(ctx, tenant, ids); err != nil {
		return nil, err
	}
	var rows []nomadvar.Row[lifecycle.Record]
	taken := map[string]lifecycle.Tally{}
	for id := range sorted.Map(ids) {
		if r, _ := pb.Records.Get(tenant, id); records.HasOutbox(r) {
			rows = append(rows, r)
			if t, found := l.Taken[id]; found {
				taken[id] = t
			}
		}
	}
	l.Taken = taken
	return rows, nil
}

// publishedOf returns the last of a record's events that the ledger has.
func (l *Ledger) publishedOf(r *lifecycle.Record) lifecycle.Tally {
	if taken := l.Taken[r.ID]; taken.Events > r.Account.Published.Events {
		return taken
	}
	return r.Account.Published
}

// take adds the records' new events, by their times as far as each sandbox's own order allows, and counts their usage.
func (l *Ledger) take(rows []nomadvar.Row[lifecycle.Record]) {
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

// trim takes the published events out of a record. It bypasses the journal, since other replicas need not hear of that.
func (pb *Publisher) trim(ctx context.Context, r nomadvar.Row[lifecycle.Record], taken lifecycle.Tally) error {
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
	return nomadvar.IgnoreChanged(err)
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
		if len(pb.Records.Unpublished(tenant)) > 0 || (measured && (size.Bytes != l.Stored.Bytes || l.Stored.At.IsZero())) ||
			(time.Since(l.AsOf).Abs() > meterEvery && (l.Running > 0 || slices.ContainsFunc(pb.Records.Awake(tenant), hasVM))) {
			due = append(due, tenant)
		}
	}
	return due
}

func hasVM(r nomadvar.Row[lifecycle.Record]) bool { return !r.Value.Account.Since.IsZero() }
