package vault_test

import (
	"bytes"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/hashicorp/vault/api"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/vault"
	"github.com/yurt-sandbox/yurt/vault/vaulttest"
)

func TestSession(t *testing.T) {
	withVault(t, map[string]func(*testing.T, *vaulttest.Server){
		"rotation":           testRotation,
		"bindings":           testBindings,
		"one read a request": testOneRead,
		"offered KV":         testOfferedKV,
		"token":              testToken,
		"outage":             testOutage,
	})
}

func testRotation(t *testing.T, s *vaulttest.Server) {
	session := newSession(t, s)
	s.Put(t, "rotated", "one", vault.Binding{Hosts: []string{"a.test"}, Scheme: vault.SchemeBasic, Username: "git"})
	wantValue(t, session, "rotated", "a.test", "one")

	kvPut(t, s, "rotated", object{"value": "two\n"})
	if c := must(use(t, session, "rotated", "a.test"))(t); c.Value != "two" || c.Username != "git" {
		t.Errorf("got %q as %q", string(c.Value), c.Username)
	}
	wantRefusal(t, session, "rotated", "b.test", fault.Forbidden, "not bound to b.test")

	must(s.Root.Logical().Delete("secret/data/yurt/default/secrets/rotated"))(t)
	wantRefusal(t, session, "rotated", "a.test", fault.NotFound, "does not exist")
	s.Put(t, "rotated", "three", boundTo("b.test"))
	wantValue(t, session, "rotated", "b.test", "three")
	wantRefusal(t, session, "rotated", "a.test", fault.Forbidden, "not bound to a.test")
}

func testBindings(t *testing.T, s *vaulttest.Server) {
	session := newSession(t, s)
	kvPut(t, s, "bound", object{"value": "v"})
	wantRefusal(t, session, "bound", "a.test", fault.Forbidden, "bound to no host")
	kvMetadataPut(t, s, "bound", object{"hosts": "a.test, b.test"})
	wantValue(t, session, "bound", "a.test", "v")

	kvPut(t, s, "bound", object{"value": "v", "hosts": []string{"b.test", "c.test"}})
	wantValue(t, session, "bound", "b.test", "v")
	wantRefusal(t, session, "bound", "a.test", fault.Forbidden, "not bound")
	wantRefusal(t, session, "bound", "c.test", fault.Forbidden, "not bound")

	for text, data := range map[string]object{
		"beside its hosts": {"value": "v", "methods": "POST"},
		"unknown scheme":   {"value": "v", "hosts": "a.test", "scheme": "digest"},
		"value is empty":   {"token": "v"},
		"line break":       {"value": "a\nb"},
		"newer yurt":       {"value": "v", "yurt_format": "2"},
	} {
		kvPut(t, s, "bound", data)
		wantRefusal(t, session, "bound", "a.test", fault.Invalid, text)
	}
}

// calls records the requests that pass.
type calls struct {
	sync.Mutex
	all []*http.Request
}

func (c *calls) add(r *http.Request) {
	c.Lock()
	defer c.Unlock()
	c.all = append(c.all, r)
}

func (c *calls) take() (all []*http.Request) {
	c.Lock()
	defer c.Unlock()
	all, c.all = c.all, nil
	return all
}

func testOneRead(t *testing.T, s *vaulttest.Server) {
	t.Setenv("VAULT_TOKEN", s.Root.Token())
	t.Setenv("VAULT_NAMESPACE", "of-the-environment")
	var seen calls
	config := watched(t, s, seen.add)
	config.Namespace = "root" // the only one that Vault has without Enterprise
	session := must(vault.NewNode(config))(t).Session(s.Sandbox(t, tenant))
	s.Put(t, "counted", "v", boundTo("a.test"))

	wantValue(t, session, "counted", "a.test", "v")
	first := seen.take()
	for range 5 {
		wantValue(t, session, "counted", "a.test", "v")
	}
	later := seen.take()
	if len(later) != 5 {
		t.Errorf("5 requests took %d calls", len(later))
	}
	ok(t, session.Revoke(t.Context()))
	for _, r := range slices.Concat(first, later, seen.take()) {
		if r.RemoteAddr != first[0].RemoteAddr || r.Header.Get("X-Vault-Namespace") != "root" || r.Header.Get("X-Vault-Token") == s.Root.Token() {
			t.Errorf("%s came on a new connection, outside the namespace or with the environment's token", r.URL)
		}
	}
}

func testOfferedKV(t *testing.T, s *vaulttest.Server) {
	ok(t, s.Root.Sys().Mount("legacy", &api.MountInput{Type: "kv"}))
	ok(t, s.Root.Sys().PutPolicy("yurt-offers-default", `
		path "legacy/ci" { capabilities = ["read"] }
		path "secret/data/team/ci" { capabilities = ["read"] }`))
	kvPut(t, s, "v1", object{"source": "legacy/ci", "hosts": "a.test"})
	kvPut(t, s, "v2", object{"source": "secret/data/team/ci", "value_field": "api_key", "hosts": "a.test"})
	kvPut(t, s, "unoffered", object{"source": "legacy/other", "hosts": "a.test"})

	var seen calls
	session := must(vault.NewNode(watched(t, s, seen.add)))(t).Session(s.Sandbox(t, tenant))
	wantRefusal(t, session, "v1", "a.test", fault.NotFound, "source")
	for _, value := range []string{"one", "two"} {
		s.Write(t, "legacy/ci", object{"token": value})
		s.Write(t, "secret/data/team/ci", object{"data": object{"api_key": value, "password": "not this"}})
		wantValue(t, session, "v1", "a.test", value)
		wantValue(t, session, "v2", "a.test", value)
	}
	wantRefusal(t, session, "v1", "b.test", fault.Forbidden, "not bound")

	seen.take()
	wantRefusal(t, session, "unoffered", "a.test", fault.Forbidden, "yurt-offers-default")
	if slices.ContainsFunc(seen.take(), func(r *http.Request) bool { return strings.HasSuffix(r.URL.Path, "/login") }) {
		t.Error("a refusal by policy cost a login")
	}

	// The API's token can write metadata, so a source there must mean nothing.
	s.Put(t, "aimed", "own", boundTo("a.test"))
	kvMetadataPut(t, s, "aimed", object{"source": "legacy/ci", "hosts": "a.test"})
	wantValue(t, session, "aimed", "a.test", "own")
}

func testToken(t *testing.T, s *vaulttest.Server) {
	var seen calls
	node, sandbox := must(vault.NewNode(watched(t, s, seen.add)))(t), s.Sandbox(t, tenant)
	ok(t, node.Session(sandbox).Revoke(t.Context()))
	if len(seen.take()) > 0 {
		t.Error("a sandbox that used no secret called Vault")
	}

	s.Put(t, "kept", "the-value", boundTo("a.test"))
	session := node.Session(sandbox)
	tokenInUse := func() string {
		wantValue(t, session, "kept", "a.test", "the-value")
		all := seen.take()
		return all[len(all)-1].Header.Get("X-Vault-Token")
	}
	ok(t, s.Root.Auth().Token().RevokeTree(tokenInUse()))
	token := tokenInUse()
	if ttl := must(must(s.Root.Auth().Token().Lookup(token))(t).TokenTTL())(t); ttl.Minutes() > 5 {
		t.Errorf("the token lasts %v", ttl)
	}
	saved := must(os.ReadFile(filepath.Join(sandbox.StateDir, "vault-token.json")))(t)
	if bytes.Contains(saved, []byte(token)) || !bytes.Contains(saved, []byte("vault:v1:")) {
		t.Errorf("the disk holds %s", saved)
	}

	ok(t, session.Revoke(t.Context()))
	if _, err := s.Root.Auth().Token().Lookup(token); err == nil {
		t.Error("the token outlived its sandbox")
	}
	wantRefusal(t, session, "kept", "a.test", fault.Unavailable, "has ended")
}

func testOutage(t *testing.T, s *vaulttest.Server) {
	s.Put(t, "sealed", "v", boundTo("a.test"))
	session := newSession(t, s)
	wantValue(t, session, "sealed", "a.test", "v")
	s.Seal(t)
	wantRefusal(t, session, "sealed", "a.test", fault.Unavailable, `cannot read secret "sealed": Vault is sealed`)
	wantRefusal(t, newSession(t, s), "sealed", "a.test", fault.Unavailable, "Vault is sealed")
	s.Unseal(t)
	wantValue(t, session, "sealed", "a.test", "v")

	hangsUp := watched(t, s, func(*http.Request) { panic(http.ErrAbortHandler) })
	wantRefusal(t, must(vault.NewNode(hangsUp))(t).Session(s.Sandbox(t, tenant)), "sealed", "a.test", fault.Unavailable, "Vault is unreachable")
}
