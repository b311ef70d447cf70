package catalog

import (
	"context"
	"errors"
	"fmt"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

// removeRecords brings up to date the records whose VMs are gone, and removes those that have ended.
func (k *keeper) removeRecords(ctx context.Context, s *survey, records []row[Record]) error {
	reading, cancel := context.WithTimeout(ctx, marksWithin)
	defer cancel()
	var errs []error
	for _, r := range records {
		alloc := s.allocs[r.value.AllocID]
		_, listed := s.roster.sandboxes[r.name]
		var err error
		switch {
		case !living(r):
			if !listed && (alloc == nil || alloc.DesiredStatus != nomad.AllocDesiredStatusRun) {
				err = k.remove(reading, r)
			}
		case r.value.State == Paused:
			err = k.expire(ctx, r)
		// A task that Nomad has stopped goes on for as long as its node is saving it.
		case alloc == nil && !listed && !k.awaitsRecovery(s, *r.value):
			err = k.conclude(reading, s, r)
		}
		if !errors.Is(err, errChanged) && fault.CodeOf(err) != fault.SandboxNotFound {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

// conclude finds out what became of a running sandbox whose allocation is over. That its node
// does not have it is never enough to end it: that takes the node's report, or that nothing was saved.
func (k *keeper) conclude(ctx context.Context, s *survey, stored row[Record]) error {
	r := *stored.value
	if paused, err := k.pausedInTime(ctx, r); paused || err != nil {
		return err
	}
	report, reported, err := k.reportOf(ctx, r)
	switch sl := s.slots[jobID{r.Tenant, r.JobID}]; {
	case err != nil:
		return err
	case reported && !report.Paused:
		return k.finishAndRemove(ctx, stored, report.Time, report.Code, report.Reason)
	case !s.roster.answered[r.NodeID] || r.starting() || (sl != nil && sl.stage == stageUnplaced):
		return nil
	}
	if err := k.checkCurrent(ctx, r, snapshot.Issue{}); err != nil {
		return err
	}
	const reason = "its node no longer has it, and does not say why"
	pause, saved, err := k.lastState(ctx, r)
	if err != nil {
		return err
	} else if !saved {
		return k.finishAndRemove(ctx, stored, time.Now(), lifecycle.Lost, reason)
	}
	if pause.Code, pause.Reason = lifecycle.Lost, reason; reported { // it was paused, and only the mark is missing
		pause.Code, pause.Reason, pause.Lost = report.Code, report.Reason, report.Lost
	}
	r.Pause = pause
	if err := k.markDied(ctx, r); err != nil {
		return err
	}
	_, err = k.notePause(ctx, r, pause)
	return err
}

// expire ends a crashed sandbox whose retention has run out.
func (k *keeper) expire(ctx context.Context, r row[Record]) error {
	until := r.value.KeptUntil()
	if until.IsZero() || time.Now().Before(until) || r.value.starting() {
		return nil
	}
	if err := k.checkCurrent(ctx, *r.value, snapshot.Issue{}); err != nil {
		return err
	}
	reason := fmt.Sprintf("%s, and nobody resumed it within its pool's retention", r.value.Pause.Reason)
	return k.finishAndRemove(ctx, r, time.Now(), lifecycle.Expired, reason)
}

// finishAndRemove gives errChanged unless the record is still as in r.
func (k *keeper) finishAndRemove(ctx context.Context, r row[Record], at time.Time, why lifecycle.Reason, reason string) (err error) {
	// The record ends before its header sets go, since a fork looks at it before it relies on them.
	r.value = new(*r.value)
	r.value.finish(at, why, reason)
	if r, err = k.records.saveQuietly(ctx, r); err != nil {
		return err
	}
	return k.remove(ctx, r)
}

// remove hands an ended sandbox over from its record to the store, once its events are published.
func (k *keeper) remove(ctx context.Context, r row[Record]) error {
	if hasOutbox(r) {
		k.unremoved = append(k.unremoved, r)
		return nil
	}
	if k.store != nil && belongs(r) {
		if err := k.markEnded(ctx, *r.value); err != nil {
			return err
		}
		k.collector.soon(r.tenant)
	}
	unused, err := k.UnusedHeaderSets(ctx, r.tenant, r.value.Egress.HeaderSets)
	for _, id := range unused {
		err = errors.Join(err, k.secrets.DeleteHeaderSet(ctx, r.tenant, id))
	}
	if err != nil {
		return err
	}
	return k.records.erase(ctx, r)
}

func (k *keeper) markEnded(ctx context.Context, r Record) error {
	shelf := k.store.Shelf(r.Tenant)
	if len(r.Metadata) == 0 {
		return shelf.MarkEnded(ctx, r.endingNote())
	}
	safe, err := k.safe(ctx, r.Tenant)
	if err != nil {
		return err
	}
	return safe.MarkEnded(ctx, r.endingNote())
}
