// Package nomadcall is what all calls to Nomad share: their options, their errors, and blocking queries that keep a cache current.
package nomadcall

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/fault"
)

// Timeout bounds a call to Nomad or a node that should be quick.
const Timeout = 15 * time.Second

// Detach returns a context for cleaning up, which must go on after ctx has ended.
func Detach(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), Timeout)
}

func Query(ctx context.Context, tenant string) *nomad.QueryOptions {
	return (&nomad.QueryOptions{Namespace: tenant}).WithContext(ctx)
}

func Write(ctx context.Context, tenant string) *nomad.WriteOptions {
	return (&nomad.WriteOptions{Namespace: tenant}).WithContext(ctx)
}

// Failure tells the caller that Nomad failed and keeps the details for the log. It returns nil for nil.
func Failure(err error, action string) error {
	if err == nil {
		return nil
	}
	cause := fmt.Errorf("%s: %w", action, err)
	if Status(err) == http.StatusForbidden {
		return fault.Wrap(cause, fault.Unavailable, "Nomad refused yurt's token; unless a Nomad server is just starting, it needs the policy in jobs/policies/api.hcl")
	}
	return fault.Wrap(cause, fault.Unavailable, "a call to Nomad failed; try again")
}

// Status returns the HTTP status of Nomad's reply, or 0 if there was no reply.
func Status(err error) int {
	if reply, ok := errors.AsType[nomad.UnexpectedResponseError](err); ok {
		return reply.StatusCode()
	}
	return 0
}
