package vault

import "testing"

func TestOnlyALastingAddressIsTakenForNomadsKeys(t *testing.T) {
	for _, c := range []struct {
		nomad, vault string
		want         bool
	}{
		{"https://nomad.example.com:4646", "https://vault.example.com", true},
		{"http://127.0.0.1:4646", "http://localhost:8200", true},
		{"http://127.0.0.1:4646", "https://vault.example.com", false},
		{"http://localhost:4646", "https://192.0.2.2", false},
		{"https://192.0.2.1:4646", "https://vault.example.com", false},
		{"https://[2001:db8::1]:4646", "http://127.0.0.1:8200", false},
		{"unix:///run/nomad.sock", "http://127.0.0.1:8200", false},
	} {
		if got := mayLast(c.nomad+"/.well-known/jwks.json", c.vault); got != c.want {
			t.Errorf("%s, for a Vault at %s: got %v", c.nomad, c.vault, got)
		}
	}
}
