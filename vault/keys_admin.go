package vault

import (
	"context"
	"time"
)

// keysTokenTTL is how long a node uses one login.
const keysTokenTTL = 15 * time.Minute

func snapshotKey(tenant string) string    { return "snapshots." + tenant }
func snapshotsRole(tenant string) string  { return "yurt-snapshots-" + tenant }
func locationPolicy(tenant string) string { return "yurt-key-location-" + tenant }

// setupSnapshotKey makes the key and its policy only for a new tenant. Deleting either is a
// revocation, which a repeated set-up must not undo. The role comes last, and marks the work as done.
func (a *Admin) setupSnapshotKey(ctx context.Context, tenant string) error {
	name := snapshotsRole(tenant)
	rolePath := "auth/" + a.jwtMount + "/role/" + name
	role, err := a.client.Logical().ReadWithContext(ctx, rolePath)
	if err != nil {
		return err
	}
	policy, err := a.client.Sys().GetPolicyWithContext(ctx, name)
	if err == nil && role == nil {
		err = a.write(ctx, transitMount+"/keys/"+snapshotKey(tenant), nil)
	}
	if err == nil && (role == nil || policy != "") {
		err = a.putPolicy(ctx, name, "snapshots.hcl", tenant)
	}
	if err == nil {
		err = a.putPolicy(ctx, locationPolicy(tenant), "key-location.hcl", tenant)
	}
	if err != nil {
		return err
	}
	return a.write(ctx, rolePath, object{
		"role_type":       "jwt",
		"user_claim":      "sub",
		"bound_audiences": []string{KeysIdentityAudience},
		// As for the gateways' role, the name in the subject keeps out a job's vault block and its templates.
		"bound_claims_type":       "glob",
		"bound_claims":            object{"nomad_namespace": tenant, "sub": "*:" + KeysIdentityName},
		"claim_mappings":          object{"nomad_allocation_id": "nomad_allocation_id"},
		"token_policies":          []string{name, locationPolicy(tenant)},
		"token_no_default_policy": true,
		// Vault stores nothing for a batch token, so a login for each slot and each refusal leaves nothing behind.
		"token_type": "batch",
		"token_ttl":  keysTokenTTL.String(),
	})
}
