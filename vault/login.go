package vault

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/hashicorp/vault/api"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/wait"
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

const (
	// A refused new token is tried again at waits that double from the first to the last, about 3 seconds in all.
	firstTokenWait, lastTokenWait = 25 * time.Millisecond, 1600 * time.Millisecond
	// refusalsToBelieve allows for a load balancer that spreads the requests over several standbys.
	refusalsToBelieve = 3
)

var errUnknownToken = fault.New(fault.Unavailable, "Vault does not know the token that it has just issued; a standby may be behind")

// firstUse makes the first request with a new token. A standby that has not heard of the token yet answers 403, in the
// same words as a policy that denies the request. So a 403 is returned only from a Vault that shows that it knows the token.
func firstUse(ctx context.Context, vault *api.Logical, request func(*api.Logical) (*api.Secret, error)) (*api.Secret, error) {
	reply, err := request(vault)
	for pause, refusals := firstTokenWait, 0; hasStatus(err, http.StatusForbidden) && refusals < refusalsToBelieve; pause *= 2 {
		if pause > lastTokenWait || wait.For(ctx, pause) != nil {
			return nil, errUnknownToken
		}
		// Any valid token may read this path, whatever its policies. A proxy that hides it answers 404, which is no error here.
		if _, unknown := vault.ReadWithContext(ctx, "sys/internal/ui/mounts"); hasStatus(unknown, http.StatusForbidden) {
			refusals = 0
			continue
		} else if unknown != nil {
			return nil, unknown
		}
		reply, err = request(vault)
		refusals++
	}
	return reply, err
}
