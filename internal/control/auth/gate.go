package auth

import (
	"context"
	"time"

	"github.com/yurt-sandbox/yurt/internal/auditlog"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

// Gate admits the requests that have an API key.
type Gate struct {
	Keys *Keys
	// CountRequest fails if the tenant is over its rate.
	CountRequest func(ctx context.Context, tenant string) error
}

// recheckEvery is how long a stream may outlast its key.
const recheckEvery = 5 * time.Second

// Authenticate returns who holds an API key, and counts a request against the tenant's rate.
func (g *Gate) Authenticate(ctx context.Context, key string) (Caller, error) {
	tenant, found, err := g.Keys.Authenticate(ctx, key)
	if found.ID != "" {
		auditlog.Note(ctx, func(e *auditlog.Entry) {
			e.Tenant, e.KeyID, e.KeyName, e.Via = tenant, found.ID, found.Name, auditlog.ViaKey
		})
	}
	if err == nil {
		err = g.CountRequest(ctx, tenant)
	}
	if err != nil {
		return Caller{}, err
	}
	return CallerOf(tenant, found), nil
}

// WhileValid returns a context that ends soon after the key is revoked or expires. Call stop when the request is over.
func (g *Gate) WhileValid(ctx context.Context, key string) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	first := time.AfterFunc(recheckEvery, func() {
		for ok := true; ok; ok = wait.For(ctx, recheckEvery) == nil {
			if _, _, err := g.Keys.Authenticate(ctx, key); fault.CodeOf(err) == fault.Unauthenticated {
				cancel()
			}
		}
	})
	return ctx, func() {
		first.Stop()
		cancel()
	}
}
