// Package idempotency makes a repeated create return the sandbox of the first, through whichever replica it comes.
package idempotency

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/control/nomadvar"
	"github.com/yurt-sandbox/yurt/internal/control/records"
	"github.com/yurt-sandbox/yurt/internal/control/tracker"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/hexid"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

// Keys is the idempotency keys of all tenants. It is safe for concurrent use.
type Keys struct {
	Table   *nomadvar.Table[Request]
	Records *records.Mirror
	Tracker *tracker.Tracker
	Nodes   *cluster.Nodes
	Log     *slog.Logger
	// Lease is how long the holder of a key may show no sign of life.
	Lease time.Duration
}

// Prefix and the digest of a key are the path of its Variable.
const Prefix = "yurt/requests/"

// Request is the Variable of an idempotency key. Its name is the key's SHA-256.
type Request struct {
	// Fingerprint is an HMAC of the request under the key, as a request may hold secrets.
	Fingerprint string `json:"fingerprint"`
	// SandboxID is empty until the create has succeeded.
	SandboxID string `json:"sandbox_id,omitempty"`
	// Beat changes while the create goes on, since Nomad ignores a write that changes nothing.
	Beat string `json:"beat,omitempty"`
}

// errOvertaken means that another create took the key, believing its holder dead.
var errOvertaken = errors.New("the idempotency key was taken over")

// Once calls create, unless a create with the same key has made a sandbox that still runs, or is
// making one: then it waits, and returns that sandbox as replayed. create must store the name
// that it is given as its record's Request. body is what makes two requests the same.
func (ks *Keys) Once(ctx context.Context, tenant, key string, body []byte, create func(name string) (lifecycle.Record, error)) (r lifecycle.Record, replayed bool, err error) {
	mac := hmac.New(sha256.New, []byte(key))
	mac.Write(body)
	fingerprint := hex.EncodeToString(mac.Sum(nil))
	for {
		held, existing, err := ks.reserve(ctx, tenant, hexid.Digest(key), fingerprint)
		if err != nil || existing.ID != "" {
			return existing, err == nil, err
		}
		if r, err := ks.createUnder(ctx, held, create); !errors.Is(err, errOvertaken) {
			return r, false, err
		}
	}
}

// reserve waits until it holds the key, or the key has a running sandbox.
func (ks *Keys) reserve(ctx context.Context, tenant, name, fingerprint string) (held nomadvar.Row[Request], existing lifecycle.Record, err error) {
	seen := nomadvar.Row[Request]{Tenant: tenant, Name: name}
	for {
		seen.Value = &Request{Fingerprint: fingerprint, Beat: hexid.Random(8)}
		// Cut short, the write might leave the key held by nobody.
		writeCtx, cancel := nomadcall.Detach(ctx)
		held, err = ks.Table.Save(writeCtx, seen)
		cancel()
		if !errors.Is(err, nomadvar.ErrChanged) {
			return held, lifecycle.Record{}, err
		}
		if seen, err = ks.awaitHolder(ctx, tenant, name, fingerprint); err != nil {
			return held, lifecycle.Record{}, err
		}
		if seen.Index == 0 {
			continue
		}
		if existing, err = ks.outcomeOf(ctx, seen); err != nil {
			return held, lifecycle.Record{}, err
		}
		if existing.ID == "" {
			continue
		}
		if seen.Value.Fingerprint != fingerprint {
			return held, lifecycle.Record{}, errKeyReused
		}
		if seen.Value.SandboxID == "" {
			seen.Value = &Request{Fingerprint: fingerprint, SandboxID: existing.ID}
			if _, err := ks.Table.Save(ctx, seen); errors.Is(err, nomadvar.ErrChanged) {
				seen.Index = 0
				continue
			} else if err != nil {
				return held, lifecycle.Record{}, err
			}
		}
		return held, existing, nil
	}
}

var errKeyReused = fault.New(fault.Conflict, "this idempotency key was used with a different request; use a new key for each create")

// awaitHolder returns the key's row once its holder has finished, given up or fallen silent.
func (ks *Keys) awaitHolder(ctx context.Context, tenant, name, fingerprint string) (nomadvar.Row[Request], error) {
	var first, last uint64
	var since time.Time
	for {
		r, err := ks.Table.Read(ctx, tenant, name)
		if err = errors.Join(err, r.Err); err != nil || r.Index == 0 || r.Value.SandboxID != "" {
			return r, err
		}
		if r.Index != last {
			last, since = r.Index, time.Now()
		}
		first = cmp.Or(first, r.Index)
		switch {
		case r.Value.Fingerprint != fingerprint && last != first: // the holder is alive
			return r, errKeyReused
		case time.Since(since) > ks.Lease:
			return r, nil
		}
		if err := wait.For(ctx, wait.Glance); err != nil {
			return r, err
		}
	}
}

// outcomeOf returns the running sandbox that a key made, or the zero Record.
func (ks *Keys) outcomeOf(ctx context.Context, r nomadvar.Row[Request]) (lifecycle.Record, error) {
	if id := r.Value.SandboxID; id != "" {
		return ks.running(ctx, r.Tenant, id)
	}
	// The holder may have written the sandbox's record, and died before it settled the key.
	if _, err := ks.Records.Relists.Get(ctx); err != nil {
		return lifecycle.Record{}, err
	}
	for _, record := range ks.Records.All() {
		if record.Tenant == r.Tenant && record.Value.Request == r.Name {
			if found, err := ks.running(ctx, r.Tenant, record.Name); err != nil || found.ID != "" {
				return found, err
			}
		}
	}
	return lifecycle.Record{}, nil
}

// running returns the record of a tenant's sandbox, paused or not, or the zero Record if that has ended.
func (ks *Keys) running(ctx context.Context, tenant, id string) (lifecycle.Record, error) {
	r, err := ks.Tracker.Find(ctx, id)
	if err == nil {
		r, _, err = ks.Tracker.Describe(ctx, r)
	}
	if fault.CodeOf(err) == fault.SandboxNotFound || (err == nil && r.Tenant != tenant) {
		return lifecycle.Record{}, nil
	}
	return r, err
}

// createUnder runs create while beat keeps the key held, then writes the sandbox's id into the key, or erases the key.
//
// If this replica stalls for longer than Lease, a repeat of the request takes the key over, and the last write here loses
// its check-and-set. If the repeat found this sandbox and settled the key on it, all is well. Otherwise the repeat
// makes its own, so this one is discarded, and errOvertaken sends Once back to wait for the repeat's.
func (ks *Keys) createUnder(ctx context.Context, held nomadvar.Row[Request], create func(name string) (lifecycle.Record, error)) (lifecycle.Record, error) {
	stop := ks.beat(ctx, held)
	r, err := create(held.Name)
	held = stop()

	ctx, cancel := nomadcall.Detach(ctx)
	defer cancel()
	if err != nil {
		if err := ks.Table.Erase(ctx, held); err != nil && !errors.Is(err, nomadvar.ErrChanged) {
			ks.Log.Warn("an idempotency key stays held until its lease ends", "error", err)
		}
		return lifecycle.Record{}, err
	}
	held.Value = &Request{Fingerprint: held.Value.Fingerprint, SandboxID: r.ID}
	if _, err := ks.Table.Save(ctx, held); errors.Is(err, nomadvar.ErrChanged) {
		now, err := ks.Table.Read(ctx, held.Tenant, held.Name)
		if err == nil && now.Err == nil && now.Value.SandboxID != r.ID {
			ks.Nodes.Discard(ctx, r.NodeID, r.ID)
			return lifecycle.Record{}, errOvertaken
		}
	} else if err != nil {
		// The record names the key, so a repeat finds the sandbox all the same.
		ks.Log.Warn("an idempotency key could not be settled", "sandbox", r.ID, "error", err)
	}
	return r, nil
}

// beat rewrites the row now and then until stop is called, which returns the row as it stands.
func (ks *Keys) beat(ctx context.Context, held nomadvar.Row[Request]) (stop func() nomadvar.Row[Request]) {
	beating, quit := context.WithCancel(context.WithoutCancel(ctx))
	var done sync.WaitGroup
	done.Go(func() {
		for wait.For(beating, ks.Lease/5) == nil {
			held.Value = &Request{Fingerprint: held.Value.Fingerprint, Beat: hexid.Random(8)}
			ctx, cancel := nomadcall.Detach(ctx)
			held, _ = ks.Table.Save(ctx, held) // losing the key shows when it is settled
			cancel()
		}
	})
	return func() nomadvar.Row[Request] {
		quit()
		done.Wait()
		return held
	}
}
