package service

import (
	"testing"

	"github.com/yurt-sandbox/yurt/internal/fault"
)

func TestTokenOpensOneSandboxForOnePurpose(t *testing.T) {
	s := new(Service)
	s.tokenKeys.Store("a", []byte("key of a"))
	s.tokenKeys.Store("b", []byte("key of b"))
	tokensOf := func(ref Ref) Tokens {
		tokens, err := s.Tokens(t.Context(), ref)
		if err != nil {
			t.Fatal(err)
		}
		return tokens
	}
	ref := Ref{ID: "i1", Tenant: "a", Ingress: Ingress{Private: true}}
	own, neighbour, stranger := tokensOf(ref), tokensOf(Ref{ID: "i2", Tenant: "a"}), tokensOf(Ref{ID: "i1", Tenant: "b"})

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
	if err := s.CheckTrafficToken(t.Context(), Ref{ID: "i1", Tenant: "a"}, ""); err != nil {
		t.Errorf("a public port: %v", err)
	}
}

// Clients hold tokens across upgrades of the API.
func TestTokensAreDerivedAsTheyAlwaysWere(t *testing.T) {
	const want = "i1_c02093bf2eea0c7c371214894eadbeafd6e0070dd21427a745ac66ba63c50897" // printf yurt/v1/access/i1 | openssl dgst -sha256 -hmac key
	if got := deriveToken([]byte("key"), "access", "i1"); got != want {
		t.Errorf("token = %s", got)
	}
}
