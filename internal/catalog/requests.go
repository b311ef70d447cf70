package catalog

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

const (
	requestsPrefix = "yurt/requests/"
	// requestLease is how long the holder of an idempotency key may show no sign of life.
	// Waiters measure it by their own clocks, so the replicas' clocks need not agree.
	requestLease = 15 * time.Second
)

// request is the Variable of an idempotency key. Its name is the key's SHA-256.
type request struct {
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
func (c *Catalog) Once(ctx context.Context, tenant, key string, body []byte, create func(name string) (Record, error)) (r Record, replayed bool, err error) {
	mac := hmac.New(sha256.New, []byte(key))
	mac.Write(body)
	fingerprint := hex.EncodeToString(mac.Sum(nil))
	for {
		held, existing, err := c.reserve(ctx, tenant, digest(key), fingerprint)
		if err != nil || existing.ID != "" {
			return existing, err == nil, err
		}
		if r, err := c.createUnder(ctx, held, create); !errors.Is(err, errOvertaken) {
			return r, false, err
		}
	}
}

// reserve waits until it holds the key, or the key has a running sandbox.
func (c *Catalog) reserve(ctx context.Context, tenant, name, fingerprint string) (held row[request], existing Record, err error) {
	seen := row[request]{tenant: tenant, name: name}
	for {
		seen.value = &request{Fingerprint: fingerprint, Beat: randomHex(8)}
		// Cut short, the write might leave the key held by nobody.
		writeCtx, cancel := detach(ctx)
		held, err = c.requests.save(writeCtx, seen)
		cancel()
		if !errors.Is(err, errChanged) {
			return held, Record{}, err
		}
		if seen, err = c.awaitHolder(ctx, tenant, name, fingerprint); err != nil {
			return held, Record{}, err
		}
		if seen.index == 0 {
			continue
		}
		if existing, err = c.outcomeOf(ctx, seen); err != nil {
			return held, Record{}, err
		}
		if existing.ID == "" {
			continue
		}
		if seen.value.Fingerprint != fingerprint {
			return held, Record{}, errKeyReused
		}
		if seen.value.SandboxID == "" {
			seen.value = &request{Fingerprint: fingerprint, SandboxID: existing.ID}
			if _, err := c.requests.save(ctx, seen); errors.Is(err, errChanged) {
				seen.index = 0
				continue
			} else if err != nil {
				return held, Record{}, err
			}
		}
		return held, existing, nil
	}
}

var errKeyReused = fault.New(fault.Conflict, "this idempotency key was used with a different request; use a new key for each create")

// awaitHolder returns the key's row once its holder has finished, given up or fallen silent.
func (c *Catalog) awaitHolder(ctx context.Context, tenant, name, fingerprint string) (row[request], error) {
	var first, last uint64
	var since time.Time
	for {
		r, err := c.requests.read(ctx, tenant, name)
		if err = errors.Join(err, r.err); err != nil || r.index == 0 || r.value.SandboxID != "" {
			return r, err
		}
		if r.index != last {
			last, since = r.index, time.Now()
		}
		if first == 0 {
			first = r.index
		}
		switch {
		case r.value.Fingerprint != fingerprint && last != first: // the holder is alive
			return r, errKeyReused
		case time.Since(since) > c.lease:
			return r, nil
		}
		if err := wait.For(ctx, glance); err != nil {
			return r, err
		}
	}
}

// outcomeOf returns the running sandbox that a key made, or the zero Record.
func (c *Catalog) outcomeOf(ctx context.Context, r row[request]) (Record, error) {
	id := r.value.SandboxID
	if id == "" { // The holder may have died between the record and the key.
		if _, err := c.recordSyncs.get(ctx); err != nil {
			return Record{}, err
		}
		for _, record := range c.records.all() {
			if record.tenant != r.tenant || record.value.Request != r.name {
				continue
			}
			if found, err := c.running(ctx, r.tenant, record.name); err != nil || found.ID != "" {
				return found, err
			}
		}
		return Record{}, nil
	}
	return c.running(ctx, r.tenant, id)
}

// running returns the record of a tenant's sandbox, paused or not, or the zero Record if that has ended.
func (c *Catalog) running(ctx context.Context, tenant, id string) (Record, error) {
	r, err := c.Find(ctx, id)
	if err == nil {
		r, _, err = c.Describe(ctx, r)
	}
	switch {
	case fault.CodeOf(err) == fault.SandboxNotFound || (err == nil && r.Tenant != tenant):
		return Record{}, nil
	case err != nil:
		return Record{}, err
	}
	return r, nil
}

// createUnder runs create while it shows signs of life, then settles the key or gives it up.
func (c *Catalog) createUnder(ctx context.Context, held row[request], create func(name string) (Record, error)) (Record, error) {
	stop := c.beat(ctx, held)
	r, err := create(held.name)
	held = stop()

	ctx, cancel := detach(ctx)
	defer cancel()
	if err != nil {
		if err := c.requests.erase(ctx, held); err != nil && !errors.Is(err, errChanged) {
			c.log.Warn("an idempotency key stays held until its lease ends", "error", err)
		}
		return Record{}, err
	}
	held.value = &request{Fingerprint: held.value.Fingerprint, SandboxID: r.ID}
	if _, err := c.requests.save(ctx, held); errors.Is(err, errChanged) {
		now, err := c.requests.read(ctx, held.tenant, held.name)
		if err == nil && now.err == nil && now.value.SandboxID != r.ID {
			c.Discard(ctx, r.NodeID, r.ID)
			return Record{}, errOvertaken
		}
	} else if err != nil {
		// The record names the key, so a repeat finds the sandbox all the same.
		c.log.Warn("an idempotency key could not be settled", "sandbox", r.ID, "error", err)
	}
	return r, nil
}

// beat rewrites the row now and then until stop is called, which returns the row as it stands.
func (c *Catalog) beat(ctx context.Context, held row[request]) (stop func() row[request]) {
	quit, done := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(done)
		for {
			select {
			case <-quit:
				return
			case <-time.After(c.lease / 5):
			}
			held.value = &request{Fingerprint: held.value.Fingerprint, Beat: randomHex(8)}
			ctx, cancel := detach(ctx)
			held, _ = c.requests.save(ctx, held) // losing the key shows when it is settled
			cancel()
		}
	}()
	return func() row[request] {
		close(quit)
		<-done
		return held
	}
}
