package auth

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/yurt-sandbox/yurt/internal/auditlog"
	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/vault"
)

// Caller is who made a request.
type Caller struct {
	Tenant    string // a Nomad namespace
	KeyID     string
	KeyName   string
	ExpiresAt time.Time // zero for never
	Rights
}

// Action is what a route does. The route checks the caller's role with May. The code that does the work checks
// the rest of the Rights: Pools, Secrets and Own.
type Action struct {
	// Name is what the audit log calls the action.
	Name string
	// Role is the least that may do it. With none, only an admin may.
	Role Role
}

// CallerOf returns the holder of a key.
func CallerOf(tenant string, key Key) Caller {
	return Caller{Tenant: tenant, KeyID: key.ID, KeyName: key.Name, ExpiresAt: key.ExpiresAt, Rights: key.Granted()}
}

// System is yurt itself, with all rights in a tenant. It is for steps that follow a check of a token, or that no caller asked for.
func System(tenant string) Caller { return Caller{Tenant: tenant, Rights: Rights{Role: Admin}} }

// May gives fault.Forbidden unless the caller's role allows the action.
func (c Caller) May(action Action) error {
	if c.Has(action.Role) {
		return nil
	}
	return fault.New(fault.Forbidden, "%s needs an API key with the role %s, and this one's is %s", action.Name, cmp.Or(action.Role, Admin), c.Role)
}

// Sees reports whether a sandbox of the tenant's, made by that key in that pool, exists for the caller.
func (c Caller) Sees(keyID, pool string) bool {
	return c.HasPool(pool) && (!c.Own || keyID == c.KeyID) && (keyID != lifecycle.AdoptedKey || c.Has(Admin))
}

// Reaches fails for a sandbox that the caller does not see, or in which it could use a secret that it may not.
func (c Caller) Reaches(r lifecycle.Record) error {
	switch egress := r.Egress; {
	case r.Tenant != c.Tenant || !c.Sees(r.KeyID, r.Pool) || (r.Building != "" && !c.Has(Admin)):
		return lifecycle.NotFound(r.ID)
	case c.Secrets == nil || egress.KeyID == c.KeyID: // the node checked that policy against this key
		return nil
	case egress.Policy == nil || len(egress.HeaderSets) > 0:
		return fault.New(fault.Forbidden, "sandbox %s has a policy from a job or another key, which may hold secrets that this API key may not use; use a key that has all secrets", r.ID)
	default:
		return egress.Policy.OnlySecrets(c.Secrets)
	}
}

// SeesAll reports whether every sandbox and snapshot of the tenant exists for the caller.
func (c Caller) SeesAll() bool { return c.Has(Viewer) && c.Pools == nil && !c.Own }

// SnapshotOwner is the key id to store with a kept snapshot, which outlives its sandbox's record. It is "" unless Own is set.
func (c Caller) SnapshotOwner() string {
	if c.Own {
		return c.KeyID
	}
	return ""
}

// NoteSecrets tells the audit log which secrets a request uses.
func NoteSecrets(ctx context.Context, credentials []policy.Credential) {
	auditlog.Note(ctx, func(e *auditlog.Entry) {
		for _, credential := range credentials {
			e.Secrets = append(e.Secrets, credential.Secret)
		}
	})
}

// CheckSecrets refuses what a request itself names, before a node is asked. The node checks the whole policy.
func (c Caller) CheckSecrets(ctx context.Context, request policy.Request) error {
	NoteSecrets(ctx, request.Credentials)
	return policy.Policy(request).OnlySecrets(c.Secrets)
}

// MayRead takes what the guest printed out of a viewer's log, since a viewer reaches nothing inside a sandbox.
func (c Caller) MayRead(events []nodeapi.Event) []nodeapi.Event {
	return slices.DeleteFunc(events, func(e nodeapi.Event) bool { return e.FromGuest && !c.Has(User) })
}

// Owner is the caller as the owner of secrets in Vault.
func (c Caller) Owner() vault.Owner { return vault.Owner{Tenant: c.Tenant, KeyID: c.KeyID} }
