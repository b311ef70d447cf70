package stack

import (
	"crypto/rand"
	"errors"
	"maps"
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/dev"
	"github.com/yurt-sandbox/yurt/internal/install"
	"github.com/yurt-sandbox/yurt/vault"
)

// NewTenant returns the same stack as a new tenant sees it. The tenant
// has a key, and a copy of this one's pool that keeps no slot warm.
func (s *Stack) NewTenant(t testing.TB) *Stack {
	t.Helper()
	name := "tenant-" + strings.ToLower(rand.Text()[:8])
	installation := install.Cluster{Nomad: s.Nomad, Vault: vault.Config{Address: s.Vars["VAULT_ADDR"]}, VaultToken: s.Vars["VAULT_TOKEN"]}
	must(t, installation.CreateTenant(t.Context(), name))

	pool, _, err := s.Nomad.Jobs().Info(dev.PoolJob, nil)
	must(t, err)
	pool.Namespace = &name
	pool.SetMeta("yurt_warm", "0")
	_, _, err = s.Nomad.Jobs().Register(pool, &nomad.WriteOptions{Namespace: name})
	must(t, err)

	tenant := s.view()
	tenant.Vars["NOMAD_NAMESPACE"] = name
	return tenant.withNewKey(t)
}

// NewKey returns the same stack and tenant with another API key.
func (s *Stack) NewKey(t testing.TB) *Stack {
	t.Helper()
	return s.view().withNewKey(t)
}

// view is the same stack, for another caller.
func (s *Stack) view() *Stack {
	return &Stack{DataDir: s.DataDir, Vars: maps.Clone(s.Vars), Nodes: s.Nodes, Replicas: s.Replicas, Store: s.Store}
}

func (s *Stack) withNewKey(t testing.TB) *Stack {
	t.Helper()
	must(t, s.connect())
	key, err := auth.CreateKey(t.Context(), s.Nomad, s.Tenant, t.Name())
	if err != nil {
		t.Fatalf("making a key: %v", err)
	}
	s.Key, s.Vars["YURT_TOKEN"], s.Vars["E2B_API_KEY"] = key, key, key
	Eventually(t, "the API to know the key", func() error {
		if result := s.Run(t, "yurt", "list"); result.Code != 0 {
			return errors.New(result.Stderr)
		}
		return nil
	})
	return s
}
