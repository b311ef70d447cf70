package credential

import (
	"context"
	"crypto/tls"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/vault"
)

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

var _ Broker = (*Sandbox)(nil)

// Open makes no call to Vault: the sandbox logs in when it first needs to.
func (b *Brokers) Open(cfg vault.SessionConfig) *Sandbox {
	shared, _ := b.authorities.LoadOrStore(cfg.Tenant, &authority{})
	return &Sandbox{
		session:   b.vault.Session(cfg),
		authority: shared.(*authority),
		bodies:    semaphore.NewWeighted(maxHeldBytes),
	}
}

// Certificate implements Broker.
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
		if err := secret.PermitHost(c.Host); err != nil {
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
