// Package service is what yurt's API does, whichever protocol asks.
package service

import (
	"context"
	"net"
	"net/http"
	"time"

	"github.com/yurt-sandbox/yurt/internal/egress/audit"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/guest/envd"
)

// The limits of a request.
const (
	DefaultTimeout = 5 * time.Minute
	MaxTimeout     = 24 * time.Hour
	MaxPageSize    = 100
)

// Service is safe for concurrent use. Its errors are those of package fault.
type Service struct{}

var errPending = fault.New(fault.Unavailable, "the service is not built yet")

// Authenticate returns who holds an API key.
func (s *Service) Authenticate(ctx context.Context, key string) (Caller, error) {
	return Caller{}, errPending
}

// Create starts a sandbox.
func (s *Service) Create(ctx context.Context, c Caller, r CreateRequest) (Created, error) {
	return Created{}, errPending
}

// Get describes a sandbox as its node sees it now.
func (s *Service) Get(ctx context.Context, c Caller, id string) (Sandbox, error) {
	return Sandbox{}, errPending
}

// List returns a page of the caller's sandboxes.
func (s *Service) List(ctx context.Context, c Caller, r ListRequest) (Page, error) {
	return Page{}, errPending
}

// SetTimeout makes the sandbox end that long from now, sooner or later than it would have.
func (s *Service) SetTimeout(ctx context.Context, c Caller, id string, timeout time.Duration) (Sandbox, error) {
	return Sandbox{}, errPending
}

// Extend makes the sandbox last at least that long from now. It leaves a plain job's as it is.
func (s *Service) Extend(ctx context.Context, c Caller, id string, timeout time.Duration) (Sandbox, error) {
	return Sandbox{}, errPending
}

// Destroy ends a sandbox.
func (s *Service) Destroy(ctx context.Context, c Caller, id string) error { return errPending }

// SetEgress replaces the sandbox's network policy.
func (s *Service) SetEgress(ctx context.Context, c Caller, id string, e Egress) (Sandbox, error) {
	return Sandbox{}, errPending
}

// EgressLog returns the gateway's decisions, also after the sandbox has ended.
func (s *Service) EgressLog(ctx context.Context, c Caller, id string) ([]audit.Decision, error) {
	return nil, errPending
}

// Explain says what the gateway would do with a request.
func (s *Service) Explain(ctx context.Context, c Caller, id, method, url string) (audit.Decision, error) {
	return audit.Decision{}, errPending
}

// Find returns the way to one of the caller's sandboxes, as a rule from memory.
func (s *Service) Find(ctx context.Context, c Caller, id string) (Ref, error) {
	return Ref{}, errPending
}

// Locate is Find for a request that has no API key. The caller must check a token.
func (s *Service) Locate(ctx context.Context, id string) (Ref, error) { return Ref{}, errPending }

// LocateByToken returns the sandbox that an access token opens.
func (s *Service) LocateByToken(ctx context.Context, token string) (Ref, error) {
	return Ref{}, errPending
}

// LocateBySignature returns the sandbox whose access token satisfies signed.
func (s *Service) LocateBySignature(ctx context.Context, signed func(accessToken string) bool) (Ref, error) {
	return Ref{}, errPending
}

// Tokens derives the sandbox's tokens.
func (s *Service) Tokens(ctx context.Context, ref Ref) (Tokens, error) { return Tokens{}, errPending }

// CheckAccessToken returns fault.Unauthenticated unless token is the sandbox's access token.
func (s *Service) CheckAccessToken(ctx context.Context, ref Ref, token string) error {
	return errPending
}

// CheckTrafficToken returns fault.Forbidden if the ports are private and token is not their token.
func (s *Service) CheckTrafficToken(ctx context.Context, ref Ref, token string) error {
	return errPending
}

// Envd returns a client for the sandbox's commands and files.
func (s *Service) Envd(ref Ref) *envd.Client { return nil }

// Transport sends requests to a port of the guest, whatever their URL's host and scheme, on kept connections.
// It speaks TLS to the ports in Ingress.TLSPorts. Failures to connect are fault errors.
func (s *Service) Transport(ref Ref, port int) http.RoundTripper { return nil }

// Dial opens a raw connection to a port of the guest.
func (s *Service) Dial(ctx context.Context, ref Ref, port int) (net.Conn, error) {
	return nil, errPending
}
