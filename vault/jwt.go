package vault

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"strings"

	"github.com/hashicorp/vault/api"

	"github.com/yurt-sandbox/yurt/internal/fault"
)

// sharedClaim is the user_claim of the roles that sandboxes log in with. Vault keeps an entity for good for each value
// of that claim, and the subject names the job, of which a sandbox may have its own. The audience has one value for all.
// The namespace would do too, but could name the entity of a job that another role of the same method admits.
const sharedClaim = "aud"

// jwtRole returns the settings that all of yurt's roles share, with own added. The role admits only the
// workload identity of that name and audience, and only if it has claims too.
func jwtRole(identity, audience string, claims, own object) object {
	// A job may give the identity of its vault block any audience, but not this name, which ends
	// the subject. So Nomad never holds a token of the role, and no job's template reads with one.
	claims["sub"] = "*:" + identity
	role := object{
		"role_type":               "jwt",
		"bound_audiences":         []string{audience},
		"bound_claims_type":       "glob",
		"bound_claims":            claims,
		"token_no_default_policy": true,
		// A mapped claim that differs among allocations would make each login rewrite its entity.
		"claim_mappings": object{},
	}
	maps.Copy(role, own)
	return role
}

// readIdentity reads a sandbox's workload identity, and returns missing if its job has none.
func readIdentity(file string, missing error) (string, error) {
	jwt, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		return "", missing
	} else if err != nil {
		return "", fault.Wrap(err, fault.Unavailable, "cannot read the sandbox's workload identity")
	}
	return string(jwt), nil
}

// loginJWT trades a workload identity for a token. The reply's Auth is not nil.
func loginJWT(ctx context.Context, client *api.Client, mount, role, jwt string) (*api.Secret, error) {
	reply, err := client.Logical().WriteWithContext(ctx, "auth/"+mount+"/login", object{"role": role, "jwt": strings.TrimSpace(jwt)})
	if err == nil && (reply == nil || reply.Auth == nil) {
		err = errors.New("the login returned no token")
	}
	return reply, err
}

// identityRefused explains a login that Vault turned down.
func identityRefused(err error, code fault.Code, role, audience string) error {
	return fault.Wrap(err, code, "Vault refused the sandbox's workload identity for the role %s: "+
		"check that the tenant is set up, and that the identity has aud = [%q]", role, audience)
}
