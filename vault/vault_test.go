package vault_test

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/vault"
	"github.com/yurt-sandbox/yurt/vault/vaulttest"
)

const tenant = vaulttest.Tenant

type object = map[string]any

func boundTo(hosts ...string) vault.Binding { return vault.Binding{Hosts: hosts} }

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		ok(t, err)
		return value
	}
}

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantFault(t *testing.T, err error, code fault.Code, text string) {
	t.Helper()
	if fault.CodeOf(err) != code || !strings.Contains(fault.Public(err).Message, text) {
		t.Errorf("got %v, want %s with %q", err, code, text)
	}
}

// use returns what a GET of that host would carry.
func use(t *testing.T, session *vault.Session, name, host string) (vault.Credential, error) {
	secret, err := session.Secret(t.Context(), name)
	if err != nil {
		return vault.Credential{}, err
	}
	return secret.For(t.Context(), httptest.NewRequest(http.MethodGet, "https://"+host+"/", nil))
}

func wantValue(t *testing.T, session *vault.Session, name, host, want string) {
	t.Helper()
	if c, err := use(t, session, name, host); err != nil || string(c.Value) != want {
		t.Errorf("%s for %s: got %q, %v; want %q", name, host, string(c.Value), err, want)
	}
}

func wantRefusal(t *testing.T, session *vault.Session, name, host string, code fault.Code, text string) {
	t.Helper()
	_, err := use(t, session, name, host)
	wantFault(t, err, code, text)
}

func newSession(t *testing.T, s *vaulttest.Server) *vault.Session {
	session := s.Node(t).Session(s.Sandbox(t, tenant))
	t.Cleanup(session.Close)
	return session
}

// kvPut does what `vault kv put` does to one of the tenant's secrets.
func kvPut(t *testing.T, s *vaulttest.Server, name string, data object) {
	s.Write(t, "secret/data/yurt/default/secrets/"+name, object{"data": data})
}

func kvMetadataPut(t *testing.T, s *vaulttest.Server, name string, custom object) {
	s.Write(t, "secret/metadata/yurt/default/secrets/"+name, object{"custom_metadata": custom})
}

// watched returns a way to Vault on which before sees each request first.
func watched(t *testing.T, s *vaulttest.Server, before func(*http.Request)) vault.Config {
	proxy := httputil.NewSingleHostReverseProxy(must(url.Parse(s.Config.Address))(t))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		before(r)
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	return vault.Config{Address: server.URL}
}

// withVault runs tests in turn on one server.
func withVault(t *testing.T, tests map[string]func(*testing.T, *vaulttest.Server)) {
	s := vaulttest.Start(t)
	for name, test := range tests {
		t.Run(name, func(t *testing.T) { test(t, s) })
	}
}
