package traffic

import (
	"context"
	"testing"

	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/control/tracker"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/golden"
	"github.com/yurt-sandbox/yurt/internal/spec"
)

func TestTokenOpensOneSandboxForOnePurpose(t *testing.T) {
	s := routerWithKeys(func(tenant string) string { return "key of " + tenant })
	tokensOf := func(ref tracker.Ref) Tokens {
		tokens, err := s.Tokens(t.Context(), ref)
		if err != nil {
			t.Fatal(err)
		}
		return tokens
	}
	ref := tracker.Ref{ID: "i1", Tenant: "a", Ingress: spec.Ingress{Private: true}}
	own, neighbour, stranger := tokensOf(ref), tokensOf(tracker.Ref{ID: "i2", Tenant: "a"}), tokensOf(tracker.Ref{ID: "i1", Tenant: "b"})

	if err := s.CheckAccessToken(t.Context(), ref, own.Access); err != nil {
		t.Error(err)
	}
	if err := s.CheckTrafficToken(t.Context(), ref, own.Traffic); err != nil {
		t.Error(err)
	}
	for _, token := range []string{"", "i1_", own.Traffic, neighbour.Access, "i1" + neighbour.Access[2:], stranger.Access} {
		if err := s.CheckAccessToken(t.Context(), ref, token); fault.CodeOf(err) != fault.Unauthenticated {
			t.Errorf("access with %q: %v", token, err)
		}
	}
	for _, token := range []string{"", own.Access, neighbour.Traffic, stranger.Traffic} {
		if err := s.CheckTrafficToken(t.Context(), ref, token); fault.CodeOf(err) != fault.Forbidden {
			t.Errorf("traffic with %q: %v", token, err)
		}
	}
	if err := s.CheckTrafficToken(t.Context(), tracker.Ref{ID: "i1", Tenant: "a"}, ""); err != nil {
		t.Errorf("a public port: %v", err)
	}
}

// Clients hold tokens across upgrades of the API.
func TestTokensAreDerivedAsTheyAlwaysWere(t *testing.T) {
	const want = "i1_c02093bf2eea0c7c371214894eadbeafd6e0070dd21427a745ac66ba63c50897" // printf yurt/v1/access/i1 | openssl dgst -sha256 -hmac key
	if got := auth.DeriveToken([]byte("key"), "access", "i1"); got != want {
		t.Errorf("token = %s", got)
	}
}

func routerWithKeys(keyOf func(tenant string) string) *Router {
	return &Router{TokenKeys: &auth.TokenKeys{Fetch: func(_ context.Context, tenant string) ([]byte, error) { return []byte(keyOf(tenant)), nil }}}
}

func TestFormatOfTokens(t *testing.T) {
	tokens, err := routerWithKeys(func(string) string { return "key" }).Tokens(t.Context(), tracker.Ref{ID: "i1", Tenant: "acme"})
	if err != nil {
		t.Fatal(err)
	}
	golden.Complete(t, golden.Files{"tokens.json": []string{tokens.Access, tokens.Traffic}})
}
