package traffic

import (
	"context"
	"crypto/hmac"
	"strings"

	"github.com/yurt-sandbox/yurt/internal/auditlog"
	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/control/tracker"
	"github.com/yurt-sandbox/yurt/internal/fault"
)

// NoteToken tells the audit log that the request has shown the sandbox's access token, or a URL signed with it.
func NoteToken(ctx context.Context, ref tracker.Ref) {
	auditlog.Note(ctx, func(e *auditlog.Entry) {
		e.Tenant, e.KeyID, e.Via, e.Target = ref.Tenant, ref.Creator, auditlog.ViaToken, ref.ID
	})
}

var errWrongToken = fault.New(fault.Unauthenticated, "the access token is missing, or is not this sandbox's")

func (ro *Router) Tokens(ctx context.Context, ref tracker.Ref) (Tokens, error) {
	key, err := ro.TokenKeys.Of(ctx, ref.Tenant)
	if err != nil {
		return Tokens{}, err
	}
	return Tokens{Access: auth.DeriveToken(key, "access", ref.ID), Traffic: auth.DeriveToken(key, "traffic", ref.ID)}, nil
}

// CheckAccessToken returns fault.Unauthenticated unless token is the sandbox's access token.
func (ro *Router) CheckAccessToken(ctx context.Context, ref tracker.Ref, token string) error {
	tokens, err := ro.Tokens(ctx, ref)
	if err == nil && !hmac.Equal([]byte(token), []byte(tokens.Access)) {
		return errWrongToken
	}
	return err
}

// CheckTrafficToken returns fault.Forbidden if the ports are private and token is not their token.
func (ro *Router) CheckTrafficToken(ctx context.Context, ref tracker.Ref, token string) error {
	if !ref.Ingress.Private {
		return nil
	}
	tokens, err := ro.Tokens(ctx, ref)
	if err == nil && !hmac.Equal([]byte(token), []byte(tokens.Traffic)) {
		return fault.New(fault.Forbidden, "the sandbox's ports are private, and the traffic token is missing or wrong")
	}
	return err
}

// Find returns the way to one of the caller's sandboxes, as a rule from memory.
func (ro *Router) Find(ctx context.Context, c auth.Caller, id string) (tracker.Ref, error) {
	r, err := ro.Tracker.Lookup(ctx, c, id)
	ref := tracker.RefOf(r)
	ref.FoundBy = c.KeyID
	return ref, err
}

// Locate is Find for a request that has no API key. The caller must check a token.
func (ro *Router) Locate(ctx context.Context, id string) (tracker.Ref, error) {
	r, err := ro.Tracker.Locate(ctx, id)
	return tracker.RefOf(r), err
}

// LocateByToken returns the sandbox that an access token opens.
func (ro *Router) LocateByToken(ctx context.Context, token string) (tracker.Ref, error) {
	id, _, found := strings.Cut(token, auth.TokenSeparator)
	if !found {
		return tracker.Ref{}, errWrongToken
	}
	ref, err := ro.Locate(ctx, id)
	if err == nil {
		err = ro.CheckAccessToken(ctx, ref, token)
	}
	if err != nil {
		return tracker.Ref{}, err
	}
	return ref, nil
}

// LocateBySignature returns the sandbox whose access token satisfies signed.
// A signed URL names no sandbox, so this tries them all.
func (ro *Router) LocateBySignature(ctx context.Context, signed func(accessToken string) bool) (tracker.Ref, error) {
	failure := fault.New(fault.Unauthenticated, "the signature is wrong, or its sandbox has ended")
	keyless := map[string]bool{} // tenants, so that each costs one call while Vault is down
	for _, fresh := range []bool{false, true} {
		records, err := ro.Tracker.Known(ctx, fresh)
		if err != nil {
			return tracker.Ref{}, err
		}
		for _, r := range records {
			if keyless[r.Tenant] {
				continue
			}
			key, err := ro.TokenKeys.Of(ctx, r.Tenant)
			if err != nil {
				keyless[r.Tenant], failure = true, err
			} else if signed(auth.DeriveToken(key, "access", r.ID)) {
				return ro.Find(ctx, auth.System(r.Tenant), r.ID)
			}
		}
	}
	return tracker.Ref{}, failure
}

// Tokens open one sandbox without an API key.
type Tokens struct {
	Access  string // its commands and files
	Traffic string // its ports, when they are private
}
