// Package service is what yurt's API does, whichever protocol asks. It checks requests, keeps
// tenants apart, and leaves the facts to their owners: Nomad, Vault and the sandbox's node.
package service

import (
	"cmp"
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
	// OperatorTenant is the one whose keys may change shared templates. Set it before the first call.
	OperatorTenant string

	catalog *catalog.Catalog
	vault   *vault.API
	log     *slog.Logger

	guests    *http.Transport
	sleepers  *http.Transport // keeps no connection
	tokenKeys sync.Map        // tenant to []byte
	safeKeys  safeKeys

	bucketsMu sync.Mutex
	buckets   map[string]bucket // by tenant

	// Builds outlive the requests that start them.
	building     context.Context
	stopBuilding context.CancelCauseFunc
	builds       sync.WaitGroup
}

// New returns the service. The caller keeps the catalog watching.
func New(c *catalog.Catalog, v *vault.API, log *slog.Logger) *Service {
	s := &Service{catalog: c, vault: v, log: log, buckets: map[string]bucket{}}
	s.guests, s.sleepers = newGuestTransport(s.Dial), newGuestTransport(s.Dial)
	s.sleepers.DisableKeepAlives = true
	s.building, s.stopBuilding = context.WithCancelCause(context.Background())
	return s
}

// Close fails the builds that this replica runs, and drops the kept connections to guests.
func (s *Service) Close() {
	s.stopBuilding(errReplicaEnds)
	s.builds.Wait()
	s.guests.CloseIdleConnections()
}

// record finds one of the caller's sandboxes. One that it does not see looks like one that does not exist.
func (s *Service) record(ctx context.Context, c Caller, id string) (catalog.Record, error) {
	r, err := s.catalog.Find(ctx, id)
	if err == nil {
		err = c.reaches(r)
	} else if doubted, found := s.catalog.Doubted(c.Tenant, id); found {
		err = cmp.Or(c.reaches(doubted), doubted.Silence())
	} else if fault.CodeOf(err) == fault.SandboxNotFound {
		if ended, unknown := s.endedRecord(ctx, c, id); unknown == nil {
			err = ended.ErrEnded()
		}
	}
	if err != nil {
		return catalog.Record{}, err
	}
	return r, nil
}

// ask finds one of the caller's sandboxes, and puts a question to its node. It never wakes the sandbox.
func ask[T any](ctx context.Context, s *Service, c Caller, id string, question func(node.Node) (T, error)) (r catalog.Record, answer T, err error) {
	if r, err = s.record(ctx, c, id); err != nil {
		return r, answer, err
	}
	return catalog.Ask(ctx, s.catalog, r, question)
}
