package vault_test

import (
	"net/http"
	"net/http/httptest"
	"path"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/vault/api"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/vault"
	"github.com/yurt-sandbox/yurt/vault/vaulttest"
)

// accounts stands behind Vault's RabbitMQ engine, the dynamic one that needs the least of its
// server. The end-to-end tests use PostgreSQL itself.
type accounts struct {
	live sync.Map
	made atomic.Int32
}

func (a *accounts) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method == http.MethodDelete {
		a.live.Delete(path.Base(r.URL.Path))
	} else if strings.HasPrefix(r.URL.Path, "/api/users/") {
		a.live.Store(path.Base(r.URL.Path), true)
		a.made.Add(1)
	}
	w.WriteHeader(http.StatusNoContent)
}

func (a *accounts) has(name string) bool {
	_, ok := a.live.Load(name)
	return ok
}

func (a *accounts) waitUntilGone(t *testing.T, name string) {
	t.Helper()
	vaulttest.Eventually(t, name+" is deleted", func() bool { return !a.has(name) })
}

// offerAccounts offers a new engine as the secret of that name.
func offerAccounts(t *testing.T, s *vaulttest.Server, name, ttl, maxTTL string) *accounts {
	a := new(accounts)
	server := httptest.NewServer(a)
	t.Cleanup(server.Close)
	mount := "dynamic/" + name
	ok(t, s.Root.Sys().Mount(mount, &api.MountInput{Type: "rabbitmq"}))
	s.Write(t, mount+"/config/connection", object{"connection_uri": server.URL, "username": "u", "password": "p", "verify_connection": false, "username_template": "{{uuid}}"})
	s.Write(t, mount+"/config/lease", object{"ttl": ttl, "max_ttl": maxTTL})
	s.Write(t, mount+"/roles/app", object{"tags": "management"})
	ok(t, s.Root.Sys().PutPolicy("yurt-offers-default", `path "dynamic/+/creds/app" { capabilities = ["read"] }`))
	kvPut(t, s, name, object{"source": mount + "/creds/app", "hosts": "a.test", "scheme": "basic"})
	return a
}

func account(t *testing.T, session *vault.Session, name string) string {
	t.Helper()
	return must(use(t, session, name, "a.test"))(t).Username
}

func TestLeases(t *testing.T) {
	s := vaulttest.Start(t)

	t.Run("one is taken at first use and revoked at the end", func(t *testing.T) {
		a, session := offerAccounts(t, s, "once", "1h", "1h"), newSession(t, s)
		wantRefusal(t, session, "once", "b.test", fault.Forbidden, "not bound")
		if a.made.Load() != 0 {
			t.Fatal("a refused request took a lease")
		}
		var requests sync.WaitGroup
		for range 8 {
			requests.Go(func() { _, _ = use(t, session, "once", "a.test") })
		}
		requests.Wait()
		mine := account(t, session, "once")
		if !a.has(mine) || a.made.Load() != 1 {
			t.Fatalf("%d leases were taken", a.made.Load())
		}
		neighbours := account(t, newSession(t, s), "once")
		ok(t, session.Revoke(t.Context()))
		a.waitUntilGone(t, mine)
		if !a.has(neighbours) {
			t.Error("another sandbox's lease went too")
		}
	})

	t.Run("those from before a restart are revoked", func(t *testing.T) {
		a, sandbox := offerAccounts(t, s, "restart", "1h", "1h"), s.Sandbox(t, tenant)
		first := s.Node(t).Session(sandbox)
		old := account(t, first, "restart")
		first.Close()

		second := s.Node(t).Session(sandbox)
		current := account(t, second, "restart")
		a.waitUntilGone(t, old)
		second.Close()
		if !a.has(current) {
			t.Fatal("Close revoked a lease")
		}
		ok(t, s.Node(t).Session(sandbox).Revoke(t.Context()))
		a.waitUntilGone(t, current)
	})

	t.Run("one is replaced at its maximum age", func(t *testing.T) {
		a, session := offerAccounts(t, s, "aged", "2s", "2s"), newSession(t, s)
		old := account(t, session, "aged")
		a.waitUntilGone(t, old)
		if account(t, session, "aged") == old {
			t.Error("an expired lease is still used")
		}
	})

	t.Run("one is renewed while the node lives and no longer", func(t *testing.T) {
		s.Write(t, "auth/jwt-nomad/role/yurt-egress-default", object{"role_type": "jwt", "bound_claims_type": "glob", "token_period": "6s"})
		short, long := offerAccounts(t, s, "short", "6s", "1h"), offerAccounts(t, s, "long", "1h", "1h")
		session, start := newSession(t, s), time.Now()
		renewed, lasting := account(t, session, "short"), account(t, session, "long")
		vaulttest.Eventually(t, "the first terms of token and lease are over", func() bool {
			return time.Since(start) > 8*time.Second || !short.has(renewed)
		})
		if !short.has(renewed) || !long.has(lasting) || account(t, session, "short") != renewed {
			t.Fatal("an idle sandbox lost its lease")
		}
		session.Close()
		long.waitUntilGone(t, lasting)
	})
}
