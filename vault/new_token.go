package vault

import (
	"context"
	"net/http"
	"time"

	"github.com/hashicorp/vault/api"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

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
