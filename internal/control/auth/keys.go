// Package auth says who a caller is and what it may do: API keys, their rights, and the key from which a tenant's tokens derive.
package auth

import (
	"cmp"
	"context"
	"log/slog"
	"regexp"
	"slices"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/auditlog"
	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/control/nomadvar"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/hexid"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

// Keys is a replica's cache of all tenants' API keys. It is safe for concurrent use.
type Keys struct {
	Table *nomadvar.Table[Key]
	// Lookups limits the calls to Nomad that wrong keys cause.
	Lookups *nomadcall.Limiter

	nomad   *nomad.Client
	store   *snapshot.Store
	log     *slog.Logger
	revoked revocations
}

// NewKeys takes a nil store if the API has none.
func NewKeys(client *nomad.Client, store *snapshot.Store, log *slog.Logger) *Keys {
	ks := &Keys{Table: nomadvar.NewTable[Key](client, log, KeysPrefix, nil), nomad: client, store: store, log: log}
	ks.revoked.pending = map[nomadvar.Path]string{}
	ks.Table.Indexed, ks.Lookups = ks.revoked.observe, nomadcall.NewLimiter(ks.Table.Poll)
	return ks
}

const (
	// KeysPrefix and one of NamesOf are the path of a key's Variable, in its tenant's namespace.
	KeysPrefix = "yurt/keys/"
	// restrictedSuffix ends the Variable's name for a key that lacks a right or expires. A release from before rights
	// does not look under that name, so it refuses the key where it would otherwise grant everything.
	restrictedSuffix = "-v2"
)

// The E2B SDKs check a key's form, so yurt's keys have that form and one key serves both APIs.
var keyForm = regexp.MustCompile(`^e2b_[0-9a-f]{40}$`)

// Key describes an API key. The key itself is stored nowhere: its SHA-256 is the Variable's name.
// It has 160 random bits, so a slow hash would add nothing.
type Key struct {
	ID        string    `json:"id"`
	Name      string    `json:"name"`
	CreatedAt time.Time `json:"created_at"`
	ExpiresAt time.Time `json:"expires_at,omitzero"`
	// Rights has no role in a key from before there were roles. Use Granted.
	Rights
}

// Granted returns what the key may do. A key without a role is an admin's.
func (k Key) Granted() Rights {
	rights := k.Rights
	rights.Role = cmp.Or(rights.Role, Admin)
	return rights
}

func (k Key) Expired() bool { return !k.ExpiresAt.IsZero() && !time.Now().Before(k.ExpiresAt) }

// NamesOf returns the names that a key's Variable may have. The first is a prefix of the second, so one list finds both.
func NamesOf(secret string) [2]string {
	name := hexid.Digest(secret)
	return [2]string{name, name + restrictedSuffix}
}

// Authenticate returns the tenant that a key belongs to, and the key's description.
// For an expired key it returns both with the error, for the audit log.
func (ks *Keys) Authenticate(ctx context.Context, secret string) (tenant string, key Key, err error) {
	if secret == "" {
		return "", Key{}, fault.New(fault.Unauthenticated, "the request has no API key; `yurt env` prints the key of yurt dev")
	} else if !keyForm.MatchString(secret) {
		return "", Key{}, fault.New(fault.Unauthenticated, "the API key is malformed: a key is e2b_ and 40 hex digits")
	}
	names := NamesOf(secret)
	cached := func() []nomadvar.Row[Key] { return append(ks.Table.Cached(names[0]), ks.Table.Cached(names[1])...) }
	rows := cached()
	ask := !ks.Table.Trusted()
	if len(rows) == 0 {
		if ask, err = ks.Lookups.Take(ctx, 1); err != nil {
			return "", Key{}, err
		}
		rows = cached()
	}
	if ask {
		listed, index, err := ks.Table.List(nomadcall.Blocking(ctx, 0), names[0])
		if err != nil {
			return "", Key{}, err
		}
		ks.Table.DropUnlisted(cached(), listed, index)
		rows = cached()
	}
	switch {
	case len(rows) == 0:
		return "", Key{}, fault.New(fault.Unauthenticated, "the API key is wrong or has been revoked")
	case len(rows) > 1:
		return "", Key{}, fault.New(fault.Unauthenticated, "the API key is registered for more than one tenant; replace it")
	case rows[0].Err != nil:
		return "", Key{}, rows[0].Err
	case rows[0].Value.Expired():
		err = fault.New(fault.Unauthenticated, "the API key expired at %s; ask for a new one", rows[0].Value.ExpiresAt.Format(time.RFC3339))
	}
	return rows[0].Tenant, *rows[0].Value, err
}

// ValidKey returns the tenant's key with that id, unless it has been revoked or has expired.
func (ks *Keys) ValidKey(ctx context.Context, tenant, id string) (_ Key, valid bool, _ error) {
	listed, _, err := ks.Table.List(nomadcall.Query(ctx, tenant), "")
	for _, r := range ks.Table.All() {
		if r.Tenant == tenant && r.Value.ID == id && listed[ks.Table.Path(tenant, r.Name)] {
			return *r.Value, !r.Value.Expired(), err
		}
	}
	return Key{}, false, err
}

// HasKeys reports whether a tenant has any API key. It is cheap enough for a name that a stranger gives.
func (ks *Keys) HasKeys(ctx context.Context, tenant string) (bool, error) {
	has := func() bool {
		return slices.ContainsFunc(ks.Table.All(), func(r nomadvar.Row[Key]) bool { return r.Tenant == tenant })
	}
	if has() {
		return true, nil
	}
	_, err := ks.Lookups.Shared.Get(ctx)
	return has(), err
}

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
