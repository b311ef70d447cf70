package auth

import (
	"cmp"
	"slices"

	"github.com/yurt-sandbox/yurt/internal/fault"
)

// Role says what kind of thing a key may do. Each role has all the rights of the one before.
type Role string

// The roles.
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

// Restricted reports whether the key is held to some pools, some secrets or its own sandboxes.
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
