package service

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"strings"

	"github.com/yurt-sandbox/yurt/internal/fault"
)

// A token is the sandbox's id, this, and an HMAC of its purpose and that id. None is stored.
const tokenSeparator = "_"

var errWrongToken = fault.New(fault.Unauthenticated, "the access token is missing, or is not this sandbox's")

// Tokens derives the sandbox's tokens.
func (s *Service) Tokens(ctx context.Context, ref Ref) (Tokens, error) {
	key, err := s.tokenKey(ctx, ref.Tenant)
	if err != nil {
		return Tokens{}, err
	}
	return Tokens{Access: deriveToken(key, "access", ref.ID), Traffic: deriveToken(key, "traffic", ref.ID)}, nil
}

func deriveToken(key []byte, purpose, id string) string {
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte("yurt/v1/" + purpose + "/" + id))
	return id + tokenSeparator + hex.EncodeToString(mac.Sum(nil))
}

// tokenKey asks Vault once for each tenant, so tokens go on working while Vault is down.
func (s *Service) tokenKey(ctx context.Context, tenant string) ([]byte, error) {
	if key, ok := s.tokenKeys.Load(tenant); ok {
		return key.([]byte), nil
	}
	key, err := s.vault.TokenKey(ctx, tenant)
	if err == nil {
		s.tokenKeys.Store(tenant, key)
	}
	return key, err
}

// CheckAccessToken returns fault.Unauthenticated unless token is the sandbox's access token.
func (s *Service) CheckAccessToken(ctx context.Context, ref Ref, token string) error {
	tokens, err := s.Tokens(ctx, ref)
	if err == nil && !hmac.Equal([]byte(token), []byte(tokens.Access)) {
		return errWrongToken
	}
	return err
}

// CheckTrafficToken returns fault.Forbidden if the ports are private and token is not their token.
func (s *Service) CheckTrafficToken(ctx context.Context, ref Ref, token string) error {
	if !ref.Ingress.Private {
		return nil
	}
	tokens, err := s.Tokens(ctx, ref)
	if err == nil && !hmac.Equal([]byte(token), []byte(tokens.Traffic)) {
		return fault.New(fault.Forbidden, "the sandbox's ports are private, and the traffic token is missing or wrong")
	}
	return err
}

// Find returns the way to one of the caller's sandboxes, as a rule from memory.
func (s *Service) Find(ctx context.Context, c Caller, id string) (Ref, error) {
	r, err := s.record(ctx, c, id)
	ref := refOf(r)
	ref.foundBy = c.KeyID
	return ref, err
}

// Locate is Find for a request that has no API key. The caller must check a token.
func (s *Service) Locate(ctx context.Context, id string) (Ref, error) {
	r, err := s.catalog.Locate(ctx, id)
	return refOf(r), err
}

// LocateByToken returns the sandbox that an access token opens.
func (s *Service) LocateByToken(ctx context.Context, token string) (Ref, error) {
	id, _, found := strings.Cut(token, tokenSeparator)
	if !found {
		return Ref{}, errWrongToken
	}
	ref, err := s.Locate(ctx, id)
	if err == nil {
		err = s.CheckAccessToken(ctx, ref, token)
	}
	if err != nil {
		return Ref{}, err
	}
	return ref, nil
}

// LocateBySignature returns the sandbox whose access token satisfies signed.
// A signed URL names no sandbox, so this tries them all.
func (s *Service) LocateBySignature(ctx context.Context, signed func(accessToken string) bool) (Ref, error) {
	failure := fault.New(fault.Unauthenticated, "the signature is wrong, or its sandbox has ended")
	keyless := map[string]bool{} // tenants, so that each costs one call while Vault is down
	for _, fresh := range []bool{false, true} {
		records, err := s.catalog.Known(ctx, fresh)
		if err != nil {
			return Ref{}, err
		}
		for _, r := range records {
			if keyless[r.Tenant] {
				continue
			}
			key, err := s.tokenKey(ctx, r.Tenant)
			if err != nil {
				keyless[r.Tenant], failure = true, err
			} else if signed(deriveToken(key, "access", r.ID)) {
				return s.Find(ctx, Caller{Tenant: r.Tenant}, r.ID)
			}
		}
	}
	return Ref{}, failure
}
