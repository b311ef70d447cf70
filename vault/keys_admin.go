package vault

import (
	"time"

	"github.com/yurt-sandbox/yurt/internal/plan"
)

// keysTokenTTL is how long a node uses one login.
const keysTokenTTL = 15 * time.Minute

func snapshotKey(tenant string) string    { return "snapshots." + tenant }
func snapshotsRole(tenant string) string  { return "yurt-snapshots-" + tenant }
func locationPolicy(tenant string) string { return "yurt-key-location-" + tenant }

// snapshotKey plans the key and its policy only for a new tenant. Deleting either is a
// revocation, which a repeated set-up must not undo. The role comes last, and marks the work as done.
func (p *planner) snapshotKey(tenant string) {
	name := snapshotsRole(tenant)
	known := p.read(p.rolePath(name)) != nil
	unlessRevoked := func() {
		if step := &p.steps[len(p.steps)-1]; known && step.Action == plan.Create {
			step.Action, step.Note = plan.Keep, "was deleted, and stays so"
		}
	}
	p.key(snapshotKey(tenant))
	unlessRevoked()
	p.policy(name, "snapshots.hcl", tenant)
	unlessRevoked()
	p.policy(locationPolicy(tenant), "key-location.hcl", tenant)
	p.role(name, jwtRole(KeysIdentityName, KeysIdentityAudience, object{"nomad_namespace": tenant}, object{
		"user_claim":     sharedClaim,
		"token_policies": []string{name, locationPolicy(tenant)},
		// Vault stores nothing for a batch token, so a login for each slot and each refusal leaves nothing behind.
		"token_type": "batch",
		"token_ttl":  seconds(keysTokenTTL),
	}))
}
