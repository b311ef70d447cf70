package vault

import (
	"cmp"
	"context"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/vault/api"
	"golang.org/x/sync/semaphore"

	"github.com/yurt-sandbox/yurt/internal/fault"
)

type SessionConfig struct {
	Tenant   string
	JWTFile  string // the allocation's workload identity, which Nomad rewrites before it expires
	StateDir string // the sandbox's own directory on the node; it outlives the process
	Logger   *slog.Logger

	// A process that can open no file gives these in place of JWTFile and StateDir. JWT returns ""
	// if there is no identity. State is from OpenSessionState, and stays the caller's to close.
	JWT   func() string
	State *os.File
}

// Session is one sandbox's access to Vault. It logs in at first use, and does nothing in the
// background unless it holds a lease. It is safe for concurrent use.
type Session struct {
	node *Node
	cfg  SessionConfig

	token  atomic.Pointer[token]
	closed atomic.Bool
	// busy is held to change the token or its leases. A waiter can give up, unlike on a mutex.
	busy    *semaphore.Weighted
	renewal *time.Timer // guarded by busy

	offers   sync.Map // name to knownOffer
	unleased sync.Map // the offered paths that gave no lease when last read
}

// token is a login, and the leases that end with it.
type token struct {
	vault   *api.Logical
	renewAt time.Time
	leases  *sync.Map // path to *lease
}

var (
	errClosed     = fault.New(fault.Unavailable, "the sandbox's access to Vault has ended")
	errNoIdentity = fault.New(fault.Invalid, "credentials and inspection need a workload identity: give the task "+
		"an identity block with name = %q, aud = [%q], file = true and a ttl", IdentityName, IdentityAudience)
)

// Session makes no call to Vault.
func (n *Node) Session(cfg SessionConfig) *Session {
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default())
	return &Session{node: n, cfg: cfg, busy: semaphore.NewWeighted(1)}
}

// CheckIdentity says how to give the job a workload identity, if it has none.
func (s *Session) CheckIdentity() error {
	_, err := s.identity()
	return err
}

func (s *Session) identity() (string, error) {
	if s.cfg.JWT == nil {
		return readIdentity(s.cfg.JWTFile, errNoIdentity)
	}
	if jwt := strings.TrimSpace(s.cfg.JWT()); jwt != "" {
		return jwt, nil
	}
	return "", errNoIdentity
}

// do makes a call with a live token. If Vault has revoked the token, it logs in and calls again.
func (s *Session) do(ctx context.Context, call func(context.Context, *token) error) error {
	ctx, cancel := context.WithTimeout(ctx, nodeTimeout)
	defer cancel()
	t, err := s.liveToken(ctx)
	if err != nil {
		return err
	}
	if err = call(ctx, t); !hasStatus(err, http.StatusForbidden) {
		return err
	}
	// A refusal by policy must not cost a login, or a guest could fill Vault with tokens.
	if _, lookup := t.vault.ReadWithContext(ctx, "auth/token/lookup-self"); !hasStatus(lookup, http.StatusForbidden) {
		return err
	}
	s.token.CompareAndSwap(t, nil)
	if t, err = s.liveToken(ctx); err != nil {
		return err
	}
	return call(ctx, t)
}

func (s *Session) liveToken(ctx context.Context) (*token, error) {
	if t := s.token.Load(); t != nil && time.Now().Before(t.renewAt) && !s.closed.Load() {
		return t, nil
	}
	if err := s.busy.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer s.busy.Release(1)
	if s.closed.Load() {
		return nil, errClosed
	}
	if err := s.renewToken(ctx); err != nil {
		return nil, err
	}
	if t := s.token.Load(); t != nil {
		return t, nil
	}
	return s.login(ctx)
}

// renewToken renews the token if that is due, and forgets one that has ended. busy is held.
func (s *Session) renewToken(ctx context.Context) error {
	t := s.token.Load()
	if t == nil || time.Now().Before(t.renewAt) {
		return nil
	}
	reply, err := t.vault.WriteWithContext(ctx, "auth/token/renew-self", nil)
	switch {
	case hasStatus(err, http.StatusBadRequest, http.StatusForbidden):
		s.token.Store(nil)
	case err != nil:
		return err
	default:
		s.token.Store(&token{t.vault, renewTime(reply), t.leases})
	}
	return nil
}

func renewTime(login *api.Secret) time.Time {
	ttl, _ := login.TokenTTL()
	return time.Now().Add(ttl / 3)
}

// login gets a new token, and revokes the one before it. busy is held.
func (s *Session) login(ctx context.Context) (*token, error) {
	if err := checkTenant(s.cfg.Tenant); err != nil {
		return nil, err
	}
	jwt, err := s.identity()
	if err != nil {
		return nil, err
	}
	// A guest that hangs up must not leave behind a token that nothing tracks.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), nodeTimeout)
	defer cancel()
	role := egressRole(s.cfg.Tenant)
	reply, err := loginJWT(ctx, s.node.client, s.node.jwtMount, role, jwt)
	if isRefusal(err) {
		return nil, identityRefused(err, fault.Forbidden, role, IdentityAudience)
	} else if err != nil {
		return nil, err
	}
	t := &token{as(s.node.client, reply.Auth.ClientToken), renewTime(reply), new(sync.Map)}
	if err := s.revokeSaved(ctx, t); err != nil {
		s.cfg.Logger.Warn("cannot revoke the sandbox's earlier Vault token, which will expire instead", "error", err)
	}
	if err := s.save(ctx, t, reply.Auth.ClientToken); err != nil {
		return nil, fault.Wrap(errors.Join(err, revoke(ctx, t.vault)), fault.Unavailable, "cannot record the sandbox's login to Vault")
	}
	s.token.Store(t)
	return t, nil
}

// revoke ends a token and its leases. One that has ended already is no error.
func revoke(ctx context.Context, vault *api.Logical) error {
	_, err := vault.WriteWithContext(ctx, "auth/token/revoke-self", nil)
	if hasStatus(err, http.StatusForbidden) {
		return nil
	}
	return err
}

// Close stops using Vault and revokes nothing, for when the sandbox outlives this process.
func (s *Session) Close() { s.closed.Store(true) }

// Revoke closes the session and ends its token and leases, also those that an earlier process took
// for this sandbox. If it fails, they expire by themselves within five minutes.
func (s *Session) Revoke(ctx context.Context) error {
	s.Close()
	if err := s.busy.Acquire(ctx, 1); err != nil {
		return err
	}
	defer s.busy.Release(1)
	if s.renewal != nil {
		s.renewal.Stop()
	}
	t := s.token.Load()
	if t == nil {
		if saved, err := s.readSaved(); err == nil && len(saved) == 0 {
			return nil
		}
		var err error
		if t, err = s.login(ctx); err != nil {
			return failure(err, "revoke the sandbox's leases")
		}
	}
	if err := revoke(ctx, t.vault); err != nil {
		return failure(err, "revoke the sandbox's leases")
	}
	s.token.Store(nil)
	return s.writeSaved(nil)
}

// SignIntermediate has the tenant's CA sign a request, given in DER. The certificate lasts a day
// and can sign only leaves; the policy allows no other kind.
func (s *Session) SignIntermediate(ctx context.Context, request []byte, name string) (*x509.Certificate, error) {
	var signed struct{ Certificate string }
	err := s.do(ctx, func(ctx context.Context, t *token) error {
		reply, err := t.vault.WriteWithContext(ctx, caMount(s.cfg.Tenant)+"/root/sign-intermediate", object{
			"csr":                  string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: request})),
			"common_name":          name,
			"exclude_cn_from_sans": true,
			"ttl":                  intermediateTTL.String(),
			"not_before_duration":  "1h",
			"max_path_length":      "0",
		})
		if err != nil {
			return err
		}
		return decode(reply, &signed)
	})
	if err != nil {
		return nil, failure(err, "get a certificate from the interception CA")
	}
	block, _ := pem.Decode([]byte(signed.Certificate))
	if block == nil {
		return nil, fmt.Errorf("%s returned no certificate", caMount(s.cfg.Tenant))
	}
	return x509.ParseCertificate(block.Bytes)
}
