package catalog

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

// publishFor bounds the publishing in one round, so that a backlog does not hold up the pools.
const publishFor = 2 * time.Second

// publish moves events from the records to their tenants' ledgers, and then removes the ended records that waited for that.
func (k *keeper) publish(ctx context.Context) error {
	until := time.Now().Add(publishFor)
	var tenants errgroup.Group
	tenants.SetLimit(parallelReads)
	for _, tenant := range k.tenantsToPublish() {
		tenants.Go(func() error {
			for {
				err := k.publishBatch(ctx, tenant)
				if errors.Is(err, errChanged) {
					return nil
				} else if err != nil || len(k.records.unpublished(tenant)) == 0 || time.Now().After(until) {
					return err
				}
			}
		})
	}
	failure := tenants.Wait()
	ended := k.unremoved
	k.unremoved = nil
	ctx, cancel := context.WithTimeout(ctx, marksWithin)
	defer cancel()
	var removals errgroup.Group
	removals.SetLimit(parallelReads)
	for _, r := range ended {
		if r, found := k.records.held(r.tenant, r.name); found && r.err == nil && len(r.value.Account.Outbox) == 0 {
			removals.Go(func() error {
				if err := k.remove(ctx, r); !errors.Is(err, errChanged) {
					return err
				}
				return nil
			})
		}
	}
	return errors.Join(failure, removals.Wait())
}

// publishBatch publishes as many events as the ledger has room for. It reads the ledger before the records:
// an event that another keeper has published is then in Taken, or out of its outbox, or the ledger has changed.
func (k *keeper) publishBatch(ctx context.Context, tenant string) error {
	head, err := k.readLedger(ctx, tenant)
	if err != nil {
		return err
	}
	l := new(*head.value)
	l.Events, l.Settled = slices.Clone(l.Events), l.Settled.plus(nil)
	if len(l.Events) >= segmentEvents {
		if err := k.seal(ctx, tenant, l); err != nil {
			return err
		}
	}
	rows, err := k.readOutboxes(ctx, tenant, l)
	if err != nil {
		return err
	}
	l.take(rows)
	k.meter(tenant, l)
	head.value = l
	if _, err := k.ledgers.save(ctx, head); err != nil {
		return err
	}
	var trims errgroup.Group
	trims.SetLimit(parallelReads)
	for _, r := range rows {
		trims.Go(func() error { return k.trim(ctx, r, l.Taken[r.name]) })
	}
	return trims.Wait()
}

// readOutboxes returns, fresh from Nomad, the records whose events have waited longest.
// It gives the ledger a Taken without the events that have left their outboxes.
func (k *keeper) readOutboxes(ctx context.Context, tenant string, l *ledger) ([]row[Record], error) {
	waiting := k.records.unpublished(tenant)
	slices.SortFunc(waiting, func(a, b row[Record]) int {
		return a.value.Account.Outbox[0].Time.Compare(b.value.Account.Outbox[0].Time)
	})
	ids := map[string]bool{}
	for _, r := range waiting[:min(len(waiting), max(0, segmentEvents-len(l.Events)))] {
		ids[r.name] = true
	}
	for id, taken := range l.Taken {
		if r, _ := k.records.held(tenant, id); ValidID(id) && (r.value == nil || r.value.Account.Published.Events < taken.Events) {
			ids[id] = true
		}
	}
	if err := k.records.refresh(ctx, tenant, ids); err != nil {
		return nil, err
	}
	var rows []row[Record]
	taken := map[string]tally{}
	for id := range ids {
		if r, _ := k.records.held(tenant, id); hasOutbox(r) {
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
func (l *ledger) publishedOf(r *Record) tally {
	if taken := l.Taken[r.ID]; taken.Events > r.Account.Published.Events {
		return taken
	}
	return r.Account.Published
}

// take adds the records' new events, by their times as far as each sandbox's own order allows, and counts their usage.
func (l *ledger) take(rows []row[Record]) {
	type queued struct {
		Event
		of  *Record
		due time.Time
	}
	var queue []queued
	for _, r := range rows {
		var due time.Time
		for _, e := range r.value.Account.Outbox {
			if e.Time.After(due) {
				due = e.Time
			}
			queue = append(queue, queued{e, r.value, due})
		}
	}
	slices.SortStableFunc(queue, func(a, b queued) int { return a.due.Compare(b.due) })
	for _, q := range queue {
		last := l.publishedOf(q.of)
		if q.Events <= last.Events || len(l.Events) >= segmentEvents {
			continue
		}
		l.Taken[q.of.ID] = q.tally
		l.Settled.add(q.of, q.Time, q.Ran-last.Ran)
		if q.of.Building == "" {
			q.Sandbox, q.KeyID, q.Template, q.Missed = q.of.ID, clip(q.of.KeyID), clip(q.of.Template), q.Events-last.Events-1
			l.Events = append(l.Events, q.Event)
		}
	}
}

// trim takes the published events out of a record. No journal hears of that, as it changes nothing for other replicas.
func (k *keeper) trim(ctx context.Context, r row[Record], taken tally) error {
	trimmed := *r.value
	a := &trimmed.Account
	if taken.Events > a.Published.Events {
		a.Published = taken
	}
	a.Outbox = slices.DeleteFunc(slices.Clone(a.Outbox), func(e Event) bool { return e.Events <= a.Published.Events })
	if len(a.Outbox) == len(r.value.Account.Outbox) {
		return nil
	}
	r.value = &trimmed
	if _, err := k.records.table.save(ctx, r); !errors.Is(err, errChanged) {
		return err
	}
	return nil
}

// tenantsToPublish returns those with events that wait, and those whose usage is to be brought up to date.
func (k *keeper) tenantsToPublish() (due []string) {
	tenants := k.records.tenantsAtWork()
	stored := k.collector.weights()
	for tenant := range stored {
		tenants[tenant] = true
	}
	for _, r := range k.ledgers.cached(ledgerName) {
		tenants[r.tenant] = true
	}
	for _, tenant := range slices.Sorted(maps.Keys(tenants)) {
		head, _ := k.ledgers.held(tenant, ledgerName)
		l := cmp.Or(head.value, new(ledger))
		weight, weighed := stored[tenant]
		if len(k.records.unpublished(tenant)) > 0 || (weighed && (weight.Bytes != l.Stored.Bytes || l.Stored.At.IsZero())) ||
			(time.Since(l.AsOf).Abs() > meterEvery && (l.Running > 0 || slices.ContainsFunc(k.records.awake(tenant), hasVM))) {
			due = append(due, tenant)
		}
	}
	return due
}

func hasVM(r row[Record]) bool { return !r.value.runningSince().IsZero() }
