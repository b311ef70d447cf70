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

// Role says what kind of thing a key may do. Each role has all the rights of the one before.
type Role string

const (
	// Viewer describes and lists. It reaches nothing inside a sandbox.
	Viewer Role = "viewer"
	// User makes and uses sandboxes and snapshots.
	User Role = "user"
	// Admin also changes what all the tenant's keys share: secrets and templates.
	Admin Role = "admin"
)

var roles = []Role{Viewer, User, Admin}

// maxNames bounds each of a key's lists.
const maxNames = 100

// Rights are what a key may do. The zero Rights allow nothing.
type Rights struct {
	Role Role `json:"role,omitempty"`
	// Pools are the only ones whose sandboxes it can make and see. Nil is all.
	Pools []string `json:"pools,omitzero"`
	// Secrets are the only ones of the tenant's that its sandboxes may have. Nil is all, and empty is none.
	Secrets []string `json:"secrets,omitzero"`
	// Own hides the sandboxes that another key made, and their snapshots.
	Own bool `json:"own,omitempty"`
}

// Has reports whether the role is at least that one. An empty or unknown r.Role has no rights.
func (r Rights) Has(role Role) bool {
	return slices.Index(roles, r.Role) >= slices.Index(roles, cmp.Or(role, Admin))
}

// Restricted reports whether the key is limited to some pools, some secrets or its own sandboxes.
func (r Rights) Restricted() bool { return r.Pools != nil || r.Secrets != nil || r.Own }

// HasPool reports whether the key may use a pool. The sandbox of a plain job has the pool "".
func (r Rights) HasPool(pool string) bool {
	return r.Has(Viewer) && (r.Pools == nil || slices.Contains(r.Pools, pool))
}

// HasSecret reports whether the key may use one of the tenant's secrets.
func (r Rights) HasSecret(name string) bool {
	return r.Has(Viewer) && (r.Secrets == nil || slices.Contains(r.Secrets, name))
}

// Validate refuses rights that could not be enforced, or would allow nothing.
func (r Rights) Validate() error {
	switch {
	case !slices.Contains(roles, r.Role):
		return fault.New(fault.Invalid, "%.32q is not a role; a key is a %s, a %s or an %s", r.Role, Viewer, User, Admin)
	case r.Has(Admin) && r.Restricted():
		return fault.New(fault.Invalid, "an admin's key cannot be held to pools, secrets or its own sandboxes, since it can replace the templates that all sandboxes run; give it the role %s", User)
	case r.Role == Viewer && r.Own:
		return fault.New(fault.Invalid, "a viewer's key makes no sandbox, so it has none of its own to see; give it the role %s", User)
	case r.Pools != nil && len(r.Pools) == 0, slices.Contains(r.Pools, ""), slices.Contains(r.Secrets, ""):
		return fault.New(fault.Invalid, "the name of a pool or secret is empty")
	case max(len(r.Pools), len(r.Secrets)) > maxNames:
		return fault.New(fault.Invalid, "a key can name at most %d pools and %[1]d secrets", maxNames)
	}
	return nil
}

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

// OwnKeyID is the key's id if the key sees only its own sandboxes, and otherwise "".
func (c Caller) OwnKeyID() string {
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
