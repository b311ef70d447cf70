package policy

import (
	"testing"

	"github.com/yurt-sandbox/yurt/internal/golden"
)

func TestFormats(t *testing.T) {
	p := Policy{
		Allow: []string{"*.example.com"}, Deny: []string{"bad.example.com"}, Inspect: true,
		Credentials: []Credential{{Host: "api.example.com", Secret: "token", Env: "TOKEN"}},
		Headers:     []HeaderRule{{Host: "www.example.com", Secret: "headers-1-a"}},
	}
	golden.Complete(t, golden.Files{"policy.json": p, "request.json": Request(p)})
	// A request without a list keeps the pool's, and one with an empty list allows nothing.
	golden.Written(t, golden.Files{"requests-bare.json": []Request{{}, {Allow: []string{}}}})
}
