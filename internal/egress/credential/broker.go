// Package credential adds secrets from Vault to a sandbox's HTTPS requests, and keeps them out
// of the replies. The gateway decides where a guest may go; this package decides what a secret's
// owner allows, and is the only code on a node that holds a secret's value.
package credential

import (
	"context"
	"crypto/tls"
	"net/http"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/vault"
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

// Brokers holds what the sandboxes of a node share: the way to Vault, and each tenant's authority.
type Brokers struct {
	vault       *vault.Node
	authorities sync.Map // tenant to *authority
}

// NewBrokers makes no call to Vault.
func NewBrokers(node *vault.Node) *Brokers { return &Brokers{vault: node} }

// Sandbox is one sandbox's Broker.
type Sandbox struct {
	session   *vault.Session
	authority *authority
	sent      history
	bodies    *semaphore.Weighted // the bytes of requests that are held to be signed
}

// Open makes no call to Vault: the sandbox logs in when it first needs to.
func (b *Brokers) Open(cfg vault.SessionConfig) *Sandbox {
	shared, _ := b.authorities.LoadOrStore(cfg.Tenant, &authority{})
	return &Sandbox{
		session:   b.vault.Session(cfg),
		authority: shared.(*authority),
		bodies:    semaphore.NewWeighted(maxHeldBytes),
	}
}

func (s *Sandbox) Certificate(ctx context.Context, host string) (*tls.Certificate, error) {
	issuer, err := s.authority.current(ctx, s.session)
	if err != nil {
		return nil, err
	}
	return issuer.leaf(host)
}

// Warm gets what ending TLS needs, so that the guest can be told in HTTP if Vault is away later.
// It calls Vault only if no other sandbox of the tenant has done so lately.
func (s *Sandbox) Warm(ctx context.Context) error {
	if err := s.session.CheckIdentity(); err != nil {
		return err
	}
	_, err := s.authority.current(ctx, s.session)
	return err
}

// Check says what would make a policy's requests fail: no identity, or a secret that is missing or
// not bound to its host. It takes no lease, and makes no call for a policy that ends no TLS.
func (s *Sandbox) Check(ctx context.Context, p policy.Policy) error {
	if !p.Inspect && len(p.Credentials) == 0 && len(p.Headers) == 0 {
		return nil
	}
	if err := s.Warm(ctx); err != nil {
		return err
	}
	for _, c := range p.Credentials {
		secret, err := s.session.Secret(ctx, c.Secret)
		if fault.CodeOf(err) == fault.NotFound {
			return fault.New(fault.Invalid, "secret %q does not exist: store it with `yurt secret put %s --host %s`", c.Secret, c.Secret, c.Host)
		}
		if err != nil {
			return err
		}
		if err := secret.CheckHost(c.Host); err != nil {
			return err
		}
	}
	return nil
}

// Close detaches from a sandbox that runs on. Its leases last until the next process takes over,
// or for five minutes.
func (s *Sandbox) Close() { s.session.Close() }

// Revoke ends the sandbox's Vault token and leases, also those from before a restart. Call it
// while JWTFile and StateDir still exist.
func (s *Sandbox) Revoke(ctx context.Context) error { return s.session.Revoke(ctx) }

// Login returns a secret's user name and password, for the node itself to send to url, if the secret's owner allows a GET there.
func (s *Sandbox) Login(ctx context.Context, name, url string) (user, password string, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return "", "", err
	}
	secret, err := s.session.Secret(ctx, name)
	if err != nil {
		return "", "", err
	}
	login, err := secret.For(ctx, request)
	if err == nil && login.Scheme != vault.SchemeBasic {
		err = fault.New(fault.Invalid, "secret %q is no login; put it again with --scheme basic and its user name", name)
	}
	return login.Username, string(login.Value), err
}
