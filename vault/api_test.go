package vault_test

import (
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/vault"
	"github.com/yurt-sandbox/yurt/vault/vaulttest"
)

func TestAPI(t *testing.T) {
	withVault(t, map[string]func(*testing.T, *vaulttest.Server){
		"secrets":       testSecrets,
		"bad input":     testBadInput,
		"made in Vault": testExternal,
		"racing puts":   testRacingPuts,
		"half a put":    testHalfAPut,
		"key secrets":   testKeySecrets,
		"header sets":   testHeaderSets,
	})
}

func testSecrets(t *testing.T, s *vaulttest.Server) {
	ctx := t.Context()
	binding := vault.Binding{Hosts: []string{"A.test", "*.b.test:8443"}, Methods: []string{"get"}, Scheme: vault.SchemeBasic, Username: "git"}
	must(s.API.PutSecret(ctx, "listed", "one", "first", boundTo("old.test")))(t)
	must(s.API.PutSecret(ctx, "listed", "one", "second", binding))(t)
	list := must(s.API.ListSecrets(ctx, "listed"))(t)
	if len(list) != 1 || list[0].Version != 2 || list[0].Username != "git" || list[0].External || list[0].Created.IsZero() ||
		!slices.Equal(list[0].Hosts, []string{"a.test", "*.b.test:8443"}) || !slices.Equal(list[0].Methods, []string{"GET"}) {
		t.Errorf("listed %+v", list)
	}
	_, err := s.API.DescribeSecret(ctx, tenant, "one")
	wantFault(t, err, fault.NotFound, `"one"`)
	ok(t, s.API.DeleteSecret(ctx, "listed", "one"))
	wantFault(t, s.API.DeleteSecret(ctx, "listed", "one"), fault.NotFound, `"one"`)
}

func testBadInput(t *testing.T, s *vaulttest.Server) {
	for _, name := range []string{"", "..", "../keys/k/a", "a/b", "a%2fb", "a?version=1", strings.Repeat("a", 129)} {
		_, err := s.API.PutSecret(t.Context(), tenant, name, "value", boundTo("a.test"))
		wantFault(t, err, fault.Invalid, "not a valid secret name")
		wantRefusal(t, newSession(t, s), name, "a.test", fault.Invalid, "not a valid secret name")
	}
	for value, text := range map[vault.Value]string{" ": "empty", "a\r\nX: y": "line break"} {
		_, err := s.API.PutSecret(t.Context(), tenant, "bad", value, boundTo("a.test"))
		wantFault(t, err, fault.Invalid, text)
	}
}

func testExternal(t *testing.T, s *vaulttest.Server) {
	kvPut(t, s, "theirs", object{"value": "v", "hosts": "a.test"})
	if !must(s.API.DescribeSecret(t.Context(), tenant, "theirs"))(t).External {
		t.Error("it is not shown as external")
	}
	_, err := s.API.PutSecret(t.Context(), tenant, "theirs", "junk", boundTo("mine.test"))
	wantFault(t, err, fault.Forbidden, "made in Vault")
	wantFault(t, s.API.DeleteSecret(t.Context(), tenant, "theirs"), fault.Forbidden, "made in Vault")
}

// One replica's put is held between its two writes, while the owner's put runs on another.
func testRacingPuts(t *testing.T, s *vaulttest.Server) {
	s.Put(t, "raced", "owner-1", boundTo("owner.test"))
	session := newSession(t, s)
	var hold sync.Once
	held, resume, result := make(chan struct{}), make(chan struct{}), make(chan error)
	slow := must(vault.NewAPI(watched(t, s, func(r *http.Request) {
		if r.Method != http.MethodGet && strings.Contains(r.URL.Path, "/metadata/") {
			hold.Do(func() { close(held); <-resume })
		}
	}), must(s.Admin.APIToken(t.Context()))(t)))(t)
	go func() {
		_, err := slow.PutSecret(t.Context(), tenant, "raced", "junk", boundTo("other.test"))
		result <- err
	}()
	<-held
	s.Put(t, "raced", "owner-2", boundTo("owner.test"))
	close(resume)
	wantFault(t, <-result, fault.Conflict, "at the same time")

	wantValue(t, session, "raced", "owner.test", "owner-2")
	wantRefusal(t, session, "raced", "other.test", fault.Forbidden, "not bound")
	kvPut(t, s, "raced", object{"value": "owner-3"})
	wantRefusal(t, session, "raced", "other.test", fault.Forbidden, "bound to no host")
}

func testHalfAPut(t *testing.T, s *vaulttest.Server) {
	broken := must(vault.NewAPI(watched(t, s, func(r *http.Request) {
		if r.Method != http.MethodGet && strings.Contains(r.URL.Path, "/metadata/") {
			r.Header.Del("X-Vault-Token")
		}
	}), must(s.Admin.APIToken(t.Context()))(t)))(t)
	for _, name := range []string{"put-again", "given-up"} {
		_, err := broken.PutSecret(t.Context(), tenant, name, "first", boundTo("a.test"))
		wantFault(t, err, fault.Unavailable, "store secret")
	}
	s.Put(t, "put-again", "second", boundTo("a.test"))
	wantValue(t, newSession(t, s), "put-again", "a.test", "second")
	ok(t, s.API.DeleteSecret(t.Context(), tenant, "given-up"))
}

func testKeySecrets(t *testing.T, s *vaulttest.Server) {
	ctx, me, other := t.Context(), vault.Owner{Tenant: tenant, KeyID: "k1"}, vault.Owner{Tenant: tenant, KeyID: "k2"}
	labels := map[string]string{"team": "a", "yurt_format": "mine"}
	made := must(s.API.CreateKeySecret(ctx, me, "My-Key", "one", labels))(t)
	_, err := s.API.CreateKeySecret(ctx, me, "my-key", "two", nil)
	wantFault(t, err, fault.Conflict, "exists already")
	updated := must(s.API.UpdateKeySecret(ctx, me, made.ID, "two", nil))(t)
	if updated.Name != "my-key" || updated.Version != 2 || updated.ID != made.ID || !maps.Equal(updated.Metadata, labels) {
		t.Errorf("updated to %+v", updated)
	}
	if got := must(s.API.UpdateKeySecret(ctx, me, "MY-KEY", "three", map[string]string{}))(t); len(got.Metadata) > 0 {
		t.Errorf("the metadata stayed %v", got.Metadata)
	}
	for _, ref := range []string{made.ID, made.Name, "../k1/my-key"} {
		wantFault(t, s.API.DeleteKeySecret(ctx, other, ref), fault.NotFound, "does not exist")
	}
	if len(must(s.API.ListKeySecrets(ctx, me))(t)) != 1 || len(must(s.API.ListKeySecrets(ctx, other))(t)) != 0 {
		t.Error("a key must list its own secrets alone")
	}
	ok(t, s.API.DeleteKeySecret(ctx, me, made.ID))
	_, err = s.API.UpdateKeySecret(ctx, me, made.Name, "four", nil)
	wantFault(t, err, fault.NotFound, "does not exist")
}

func testHeaderSets(t *testing.T, s *vaulttest.Server) {
	ctx, me := t.Context(), vault.Owner{Tenant: tenant, KeyID: "k1"}
	for _, c := range []struct {
		header, value string
		code          fault.Code
		text          string
	}{
		{"host", "other.test", fault.Invalid, "cannot be injected"},
		{"X", "a\nb", fault.Invalid, "printable"},
		{"X", "${e2b.secrets.../../secrets/a}", fault.Invalid, "not a valid secret name"},
		{"X", "${e2b.identity.tokens.a}", fault.Unsupported, "not supported"},
	} {
		_, err := s.API.PutHeaderSet(ctx, me, "a.test", map[string]string{c.header: c.value})
		wantFault(t, err, c.code, c.text)
	}
	id := must(s.API.PutHeaderSet(ctx, me, "*.a.test", map[string]string{"X": "y"}))(t)
	madeBefore := func(d time.Duration) []string { return must(s.API.HeaderSetsBefore(ctx, tenant, time.Now().Add(d)))(t) }
	if len(madeBefore(-time.Hour)) > 0 || !slices.Equal(madeBefore(time.Hour), []string{id}) {
		t.Error("the set is not listed by its age")
	}
	ok(t, s.API.DeleteHeaderSet(ctx, tenant, id))
	ok(t, s.API.DeleteHeaderSet(ctx, tenant, id))
	if left := madeBefore(time.Hour); len(left) > 0 {
		t.Errorf("%v is left", left)
	}
}
