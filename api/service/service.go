// Package service is what yurt's API does, whichever protocol asks. It checks requests, keeps
// tenants apart, and leaves the facts to their owners: Nomad, Vault and the sandbox's node.
package service

import (
	"context"
	"log/slog"
	"net/http"
	"sync"

	"github.com/yurt-sandbox/yurt/internal/catalog"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/node"
	"github.com/yurt-sandbox/yurt/vault"
)

// Service is safe for concurrent use. Its errors are those of package fault.
type Service struct {
	catalog *catalog.Catalog
	vault   *vault.API
	log     *slog.Logger

	guests    *http.Transport
	tokenKeys sync.Map // tenant to []byte
}

// New returns the service. The caller keeps the catalog watching.
func New(c *catalog.Catalog, v *vault.API, log *slog.Logger) *Service {
	s := &Service{catalog: c, vault: v, log: log}
	s.guests = newGuestTransport(s.Dial)
	return s
}

// Close drops the kept connections to guests.
func (s *Service) Close() { s.guests.CloseIdleConnections() }

// Authenticate returns who holds an API key.
func (s *Service) Authenticate(ctx context.Context, key string) (Caller, error) {
	tenant, found, err := s.catalog.Authenticate(ctx, key)
	return Caller{Tenant: tenant, KeyID: found.ID}, err
}

// record finds one of the caller's sandboxes. Another tenant's looks like one that does not exist.
func (s *Service) record(ctx context.Context, c Caller, id string) (catalog.Record, error) {
	r, err := s.catalog.Find(ctx, id)
	if err == nil && r.Tenant != c.Tenant {
		return catalog.Record{}, catalog.NotFound(id)
	}
	return r, err
}

// ask finds one of the caller's sandboxes, and puts a question to its node.
func ask[T any](ctx context.Context, s *Service, c Caller, id string, question func(node.Node) (T, error)) (r catalog.Record, answer T, err error) {
	if r, err = s.record(ctx, c, id); err != nil {
		return r, answer, err
	}
	n, err := s.catalog.Node(ctx, r.NodeID)
	if err != nil {
		return r, answer, err
	}
	if answer, err = question(n); fault.CodeOf(err) == fault.SandboxNotFound {
		err = catalog.NotFound(id)
	}
	return r, answer, err
}
