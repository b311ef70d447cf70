package service

import (
	"cmp"
	"context"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/yurt-sandbox/yurt/internal/auditlog"
	"github.com/yurt-sandbox/yurt/internal/catalog"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

// recheckEvery is how long a stream may outlast its key.
const recheckEvery = 5 * time.Second

// Caller is who made a request. With the zero Rights it may do everything in its tenant.
type Caller struct {
	Tenant    string // a Nomad namespace
	KeyID     string
	KeyName   string
	ExpiresAt time.Time // zero for never
	Rights
}

// Rights are a key's role, and what it is held to.
type Rights = catalog.Rights

// The roles that an Action can need.
const (
	Viewer = catalog.Viewer
	User   = catalog.User
	Admin  = catalog.Admin
)

// Action is what a route does. An adapter checks it with May; the service checks what a key is held to.
type Action struct {
	// Name is the audit log's.
	Name string
	// Role is the least that may do it. With none, only an admin may.
	Role catalog.Role
}

func callerOf(tenant string, key catalog.Key) Caller {
	return Caller{Tenant: tenant, KeyID: key.ID, KeyName: key.Name, ExpiresAt: key.ExpiresAt, Rights: key.Rights}
}

// Authenticate returns who holds an API key, and counts a request against the tenant's rate.
func (s *Service) Authenticate(ctx context.Context, key string) (Caller, error) {
	tenant, found, err := s.catalog.Authenticate(ctx, key)
	if found.ID != "" {
		auditlog.Note(ctx, func(e *auditlog.Entry) {
			e.Tenant, e.KeyID, e.KeyName, e.Via = tenant, found.ID, found.Name, auditlog.ViaKey
		})
	}
	if err == nil {
		err = s.countRequest(ctx, tenant)
	}
	if err != nil {
		return Caller{}, err
	}
	return callerOf(tenant, found), nil
}

// WhileValid returns a context that ends soon after the key is revoked or expires. Call stop when the request is over.
func (s *Service) WhileValid(ctx context.Context, key string) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	first := time.AfterFunc(recheckEvery, func() {
		for ok := true; ok; ok = wait.For(ctx, recheckEvery) == nil {
			if _, _, err := s.catalog.Authenticate(ctx, key); fault.CodeOf(err) == fault.Unauthenticated {
				cancel()
			}
		}
	})
	return ctx, func() {
		first.Stop()
		cancel()
	}
}

// bucket is one tenant's requests to this replica. It holds a second's worth.
type bucket struct {
	perSecond int64
	*rate.Limiter
}

func (s *Service) countRequest(ctx context.Context, tenant string) error {
	limits, err := s.catalog.Limits(ctx, tenant)
	if err != nil || limits.RequestsPerSecond == nil {
		return err
	}
	perSecond := *limits.RequestsPerSecond
	s.bucketsMu.Lock()
	b, known := s.buckets[tenant]
	if !known || b.perSecond != perSecond {
		b = bucket{perSecond, rate.NewLimiter(rate.Limit(perSecond), int(perSecond))}
		s.buckets[tenant] = b
	}
	s.bucketsMu.Unlock()
	if !b.Allow() {
		return catalog.Exceeded(tenant, catalog.LimitRate, perSecond, "it has sent more; wait a second, and try again")
	}
	return nil
}

// May gives fault.Forbidden unless the caller's role allows the action.
func (c Caller) May(action Action) error {
	if c.Has(action.Role) {
		return nil
	}
	return fault.New(fault.Forbidden, "%s needs an API key with the role %s, and this one's is %s", action.Name, cmp.Or(action.Role, Admin), c.Role)
}

// Sees reports whether a sandbox of the tenant's, made by that key in that pool, exists for the caller.
func (c Caller) Sees(keyID, pool string) bool {
	return c.HasPool(pool) && (!c.Own || keyID == c.KeyID) && (keyID != catalog.AdoptedKey || c.Has(Admin))
}

// reaches fails for a sandbox that the caller does not see, or in which it could use a secret that it may not.
func (c Caller) reaches(r catalog.Record) error {
	switch egress := r.Egress; {
	case r.Tenant != c.Tenant || !c.Sees(r.KeyID, r.Pool) || (r.Building != "" && !c.Has(Admin)):
		return catalog.NotFound(r.ID)
	case c.Secrets == nil || egress.KeyID == c.KeyID: // the node checked that policy against this key
		return nil
	case egress.Policy == nil || len(egress.HeaderSets) > 0:
		return fault.New(fault.Forbidden, "sandbox %s has a policy from a job or another key, which may hold secrets that this API key may not use; use a key that has all secrets", r.ID)
	default:
		return egress.Policy.OnlySecrets(c.Secrets)
	}
}

// permit puts the claims of the returned context under the caller's rights and its tenant's limits.
// Call release once the sandbox has its record.
func (s *Service) permit(ctx context.Context, c Caller) (_ context.Context, release func()) {
	p := s.catalog.NewPermit(c.Tenant, c.Rights)
	return p.Attach(ctx), p.Release
}

// checkStoreRoom fails if the tenant may store no more.
func (s *Service) checkStoreRoom(ctx context.Context, c Caller) error {
	_, err := s.catalog.StoreRoom(ctx, c.Tenant)
	return err
}

func (c Caller) visible(entries []catalog.Entry) []catalog.Entry {
	return slices.DeleteFunc(entries, func(e catalog.Entry) bool { return !c.Sees(e.KeyID, e.Pool) })
}
