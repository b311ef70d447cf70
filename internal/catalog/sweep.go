package catalog

import (
	"context"
	"errors"
	"time"

	nomad "github.com/hashicorp/nomad/api"
)

const (
	// recordGrace is how long a claimed slot may lack a record. Insert gives up well before.
	recordGrace = 2 * callTimeout
	// MaxCreateTime bounds a create, which may have to wait for its template to be built.
	MaxCreateTime = 30 * time.Minute
	sweepEvery    = 10 * time.Minute
)

// HeaderSets is where the values of sandboxes' header rules are kept.
type HeaderSets interface {
	DeleteHeaderSet(ctx context.Context, tenant, id string) error
	HeaderSetsBefore(ctx context.Context, tenant string, before time.Time) ([]string, error)
}

func (k *keeper) purgeDead(ctx context.Context, s *survey) error {
	var errs []error
	for id, sl := range s.slots {
		if sl.stage == stageDead {
			errs = append(errs, k.purge(ctx, id))
		}
	}
	return errors.Join(errs...)
}

// destroyUnrecorded ends the sandboxes whose API died between the claim and the record.
// Nobody was ever told their ids.
func (k *keeper) destroyUnrecorded(ctx context.Context, s *survey) error {
	var errs []error
	for _, sl := range s.slots {
		if sl.stage != stageClaimed || sl.sandboxID == "" || k.records.tagged(sl.allocID) || k.age(sl) < recordGrace {
			continue
		}
		r, err := k.records.read(ctx, sl.tenant, sl.sandboxID)
		if errs = append(errs, err); err == nil && r.index == 0 {
			k.log.Warn("destroying a sandbox whose create never finished", "tenant", sl.tenant, "sandbox", sl.sandboxID)
			k.Discard(ctx, sl.nodeID, sl.sandboxID)
		}
	}
	return errors.Join(errs...)
}

// removeRecords removes the records of ended sandboxes, and their header sets. It goes by Nomad's
// word and not by a node's silence about one: a plugin that has just restarted may not know it yet.
func (k *keeper) removeRecords(ctx context.Context, s *survey, records []row[Record]) error {
	var errs []error
	for _, r := range records {
		alloc, sl := s.allocs[r.value.AllocID], s.slots[jobID{r.tenant, r.value.JobID}]
		if alloc != nil && alloc.DesiredStatus == nomad.AllocDesiredStatusRun {
			continue
		}
		if _, runs := s.roster.sandboxes[r.name]; runs || (sl != nil && sl.stage == stageUnplaced) {
			continue
		}
		var err error
		for _, id := range r.value.Egress.HeaderSets {
			err = errors.Join(err, k.sets.DeleteHeaderSet(ctx, r.tenant, id))
		}
		if err == nil {
			err = k.records.erase(ctx, r)
		}
		if !errors.Is(err, errChanged) {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

// removeRequests removes the idempotency keys that have no sandbox and no live holder.
func (k *keeper) removeRequests(ctx context.Context, requests []row[request]) error {
	inUse := map[place]bool{}
	for _, r := range k.records.all() {
		inUse[k.requests.place(r.tenant, r.value.Request)] = true
	}
	k.pending.begin()
	var errs []error
	for _, r := range requests {
		if inUse[k.requests.place(r.tenant, r.name)] || (r.value.SandboxID == "" && k.pending.age(r.index) < 2*k.lease) {
			continue
		}
		if err := k.requests.erase(ctx, r); !errors.Is(err, errChanged) {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

// sweepHeaderSets now and then deletes the sets that no record names and no sandbox uses: those
// of a create whose API died, and those of a plain job's sandbox.
func (k *keeper) sweepHeaderSets(ctx context.Context, s *survey) error {
	if k.swept.IsZero() {
		k.swept = time.Now()
	}
	if time.Since(k.swept) < sweepEvery {
		return nil
	}
	for id := range k.hosts.cached() {
		if !s.roster.answered[id] {
			return nil
		}
	}
	k.swept = time.Now()

	inUse, tenants := map[string]bool{}, map[string]bool{}
	for _, r := range k.records.all() {
		for _, id := range r.value.Egress.HeaderSets {
			inUse[id] = true
		}
	}
	for _, sandbox := range s.roster.sandboxes {
		for _, rule := range sandbox.Egress.Headers {
			inUse[rule.Secret] = true
		}
	}
	for _, key := range k.keys.all() {
		tenants[key.tenant] = true
	}
	var errs []error
	for tenant := range tenants {
		ids, err := k.sets.HeaderSetsBefore(ctx, tenant, time.Now().Add(-2*MaxCreateTime))
		errs = append(errs, err)
		for _, id := range ids {
			if !inUse[id] {
				errs = append(errs, k.sets.DeleteHeaderSet(ctx, tenant, id))
			}
		}
	}
	return errors.Join(errs...)
}
