// Package credential adds secrets from Vault to a sandbox's HTTPS requests, and keeps them out
// of the replies. The gateway decides where a guest may go; this package decides what a secret's
// owner allows, and is the only code on a node that holds a secret's value.
package credential

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"encoding/hex"
	"net/http"
)

// Broker is what the gateway needs from Vault for one sandbox. It is safe for concurrent use.
//
// Errors carry a fault code and a message fit for the guest: Forbidden when a secret's owner does
// not allow the request, NotFound when there is no such secret, Unavailable when Vault is sealed
// or away. After any error the request must not be sent.
type Broker interface {
	// Certificate returns a certificate for a DNS name or an IP address that the guest trusts.
	Certificate(ctx context.Context, host string) (*tls.Certificate, error)

	// Inject reads the secrets that rules name and prepares a copy of req that carries them.
	// req is the outgoing request: its URL is https, and names the host and port that the
	// transport will dial and verify. Only its body is consumed, so it stays safe to log.
	// ctx must last until the response has been read, and end then.
	Inject(ctx context.Context, req *http.Request, rules []Rule) (Injection, error)
}

// Rule names one secret that the sandbox's policy attaches to the request's host.
type Rule struct {
	// Secret is the name of a secret, or the id of a header set.
	Secret string
	// HeaderSet marks one of E2B's header transforms.
	HeaderSet bool
}

// Injection is a request that carries secrets and has not been sent yet, so that the gateway can
// write its audit line first.
type Injection interface {
	// Secrets names the secrets that the request carries.
	Secrets() []string

	// Send makes the request, once, and follows no redirect. The secrets are removed from all
	// that it returns: errors, interim responses, headers, body, trailers, and the frames of a
	// WebSocket, whose body is an io.ReadWriteCloser as in net/http.
	Send(transport http.RoundTripper) (*http.Response, error)
}

// Placeholder is the text that stands for a secret in a guest's environment. It is no secret
// itself: it depends on the name alone.
func Placeholder(secret string) string {
	sum := sha256.Sum256([]byte(secret))
	return "yurt-placeholder-" + hex.EncodeToString(sum[:12])
}
