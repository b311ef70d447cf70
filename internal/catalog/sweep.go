package catalog

import (
	"context"
	"errors"
	"time"
)

const (
	// recordGrace is how long a claimed slot may lack a record. Insert gives up well before.
	recordGrace = 2 * callTimeout
	// MaxCreateTime bounds a create, which may have to wait for its template to be built.
	MaxCreateTime = 30 * time.Minute
	sweepEvery    = 10 * time.Minute
)

// Secrets is what the keeper needs of Vault: the values of sandboxes' header rules, the logins of builds,
// and the key that seals the metadata of ended sandboxes.
type Secrets interface {
	TokenKey(ctx context.Context, tenant string) ([]byte, error)
	DeleteSecret(ctx context.Context, tenant, name string) error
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
// Nobody was ever told their ids. With a store they are paused instead.
func (k *keeper) destroyUnrecorded(ctx context.Context, s *survey) error {
	if k.store != nil {
		return k.pauseUnrecorded(ctx, s)
	}
	var errs []error
	for _, sl := range s.slots {
		if sl.stage != stageClaimed || sl.sandboxID == "" || k.records.tagged(sl.allocID) || k.age(sl) < recordGrace {
			continue
		}
		if s.roster.allocs[sl.allocID].Still {
			continue // it never gets a record, and soon times out
		}
		r, err := k.records.read(ctx, sl.tenant, sl.sandboxID)
		if errs = append(errs, err); err == nil && r.index == 0 {
			k.log.Warn("destroying a sandbox whose create never finished", "tenant", sl.tenant, "sandbox", sl.sandboxID)
			k.Discard(ctx, sl.nodeID, sl.sandboxID)
		}
	}
	return errors.Join(errs...)
}

// stopStaleCopies stops the VMs of generations that their records have given up. A replica that
// stalled in a resume can leave one. It goes by the job, as the id may be the true copy's as well.
func (k *keeper) stopStaleCopies(ctx context.Context, s *survey) error {
	var errs []error
	for _, h := range s.roster.allocs {
		// A first generation that no record names is as a rule a warm slot. Once its task is stopped, it may be the copy
		// that a recovery left behind, which has lost the identity that it would read its record with.
		if (h.Generation == 0 && h.Stopped.IsZero()) || k.records.tagged(h.AllocID) {
			continue
		}
		r, err := k.records.read(ctx, h.Tenant, h.ID)
		if errs = append(errs, err); err != nil || r.err != nil || r.index == 0 || r.value.owns(h.Generation) {
			continue
		}
		if later, err := k.followLaterCopy(ctx, *r.value, h); later {
			errs = append(errs, err)
			continue
		}
		k.log.Warn("stopping a stale copy of a sandbox", "tenant", h.Tenant, "sandbox", h.ID, "generation", h.Generation)
		k.abandon(ctx, h.nodeID, h.AllocID)
		errs = append(errs, k.purge(ctx, jobID{h.Tenant, h.JobID}))
	}
	return errors.Join(errs...)
}

// settleStarts finishes or undoes the resumes and rewinds whose replicas have died.
func (k *keeper) settleStarts(ctx context.Context, records []row[Record]) error {
	k.starts.begin()
	var errs []error
	for _, r := range records {
		if living(r) && r.value.starting() && k.starts.age(r.value.Start) > k.lease {
			errs = append(errs, k.settle(ctx, *r.value))
		}
	}
	return errors.Join(errs...)
}

// readRecords catches up with the records. When a full list of them is due, it first lists the idempotency keys
// and returns those, since only a full list shows that a key has no record.
func (k *keeper) readRecords(ctx context.Context) ([]row[request], error) {
	if !k.records.relistDue(k.relisted) {
		_, err := k.records.poll(ctx, 0)
		return nil, err
	}
	if _, err := k.requests.poll(ctx, 0); err != nil {
		return nil, err
	}
	requests := k.requests.all()
	if _, err := k.recordSyncs.get(ctx); err != nil {
		return nil, err
	}
	k.relisted = time.Now()
	return requests, nil
}

// removeRequests removes the idempotency keys that have no sandbox and no live holder.
func (k *keeper) removeRequests(ctx context.Context, requests []row[request]) error {
	if len(requests) == 0 {
		return nil
	}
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
	unsure, err := k.unheardTenants(ctx, s.allocs, s.roster)
	if err != nil {
		return err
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
		if !unsure[key.tenant] {
			tenants[key.tenant] = true
		}
	}
	var errs []error
	for tenant := range tenants {
		ids, err := k.secrets.HeaderSetsBefore(ctx, tenant, time.Now().Add(-2*MaxCreateTime))
		errs = append(errs, err)
		for _, id := range ids {
			if !inUse[id] {
				errs = append(errs, k.secrets.DeleteHeaderSet(ctx, tenant, id))
			}
		}
	}
	return errors.Join(errs...)
}
