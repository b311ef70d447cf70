package build

import (
	"context"
	"fmt"
	"log/slog"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"golang.org/x/sync/semaphore"

	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/control/claim"
	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/control/quota"
	"github.com/yurt-sandbox/yurt/internal/control/snapshots"
	"github.com/yurt-sandbox/yurt/internal/control/templates"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/recipe"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/tagindex"
)

var ada, bob = auth.System("ada"), auth.System("bob")

// keyHolder is a node that has both tenants' keys.
type keyHolder struct{ nodeapi.Node }

func (keyHolder) List(context.Context) ([]nodeapi.Sandbox, error) {
	return []nodeapi.Sandbox{{Tenant: ada.Tenant}, {Tenant: bob.Tenant}}, nil
}

func (keyHolder) SafeKey(context.Context, nodeapi.SafeKeyRequest) (snapshot.SafeKey, error) {
	return snapshot.SafeKey{DataKey: "first", Secret: make([]byte, 32)}, nil
}

// storeOnly returns a service that has a store and the tenants' keys, no Vault, and a Nomad that has nothing but Variables.
func storeOnly(t *testing.T) (*Service, *snapshot.Store) {
	store, err := snapshot.Open(t.Context(), t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	log := slog.New(slog.DiscardHandler)
	empty := httptest.NewServer(fakeVariables())
	t.Cleanup(empty.Close)
	client, err := nomad.NewClient(&nomad.Config{Address: empty.URL})
	if err != nil {
		t.Fatal(err)
	}
	keys := &auth.TokenKeys{Fetch: func(_ context.Context, tenant string) ([]byte, error) { return []byte(strings.Repeat(tenant, 11)), nil }}
	nodes := cluster.NewNodes(client, func(string) nodeapi.Node { return keyHolder{} }, log)
	nodes.Hosts.Fetch = func(*nomad.QueryOptions, map[string]cluster.Host) (map[string]cluster.Host, uint64, error) {
		return map[string]cluster.Host{"n1": {Up: true}}, 1, nil
	}
	s := New(&Service{
		Nomad: client, Store: store, Log: log, TokenKeys: keys, Keys: auth.NewKeys(client, store, log), Quotas: quota.New(client, nil, store, log),
		Safes:     &snapshots.Safes{TokenKeys: keys, Claimer: &claim.Claimer{Nodes: nodes}, Store: store},
		Templates: &templates.Resolver{Nodes: nodes}, Index: tagindex.New(client, nomad.DefaultNamespace),
	})
	if err := s.Index.AdoptOnce(t.Context(), store, log); err != nil {
		t.Fatal(err)
	}
	for _, c := range []auth.Caller{ada, bob} {
		_, _ = keys.Of(t.Context(), c.Tenant)
	}
	return s, store
}

func TestABuildWhoseReplicaDiedHasFailed(t *testing.T) {
	s, store := storeOnly(t)
	for age, want := range map[time.Duration]snapshot.Status{0: snapshot.Building, 2 * snapshot.BuildLease: snapshot.Failed} {
		r := snapshot.Record{ID: snapshot.NewBuildID(), Tenant: ada.Tenant, Status: snapshot.Building, Heartbeat: time.Now().Add(-age), Login: "name"}
		if err := store.Repository(ada.Tenant).Builds.PutRecord(t.Context(), r); err != nil {
			t.Fatal(err)
		}
		b, _, err := s.BuildLog(t.Context(), ada, r.ID, 0, 0)
		if err != nil || b.Status != want || b.Login != "" || (want == snapshot.Failed) != (b.Failure != nil && strings.Contains(b.Failure.Message, "has died")) {
			t.Errorf("after %s of silence: %+v, %v", age, b, err)
		}
		if _, err := s.GetBuild(t.Context(), bob, r.ID); fault.CodeOf(err) != fault.TemplateNotFound {
			t.Errorf("another tenant gets %v", err)
		}
	}
}

func TestAReplicaThatStalledDoesNotGoOn(t *testing.T) {
	s, store := storeOnly(t)
	b := &builder{saving: semaphore.NewWeighted(1), service: s, repo: store.Repository(ada.Tenant), record: snapshot.Record{ID: snapshot.NewBuildID(), Status: snapshot.Building}}
	b.log, b.saved = &buildLog{build: b.record.ID}, time.Now().Add(-snapshot.BuildLease)
	var stopped error
	b.beat(t.Context(), func(cause error) { stopped = cause })
	if _, revived, _ := b.repo.Builds.Record(t.Context(), b.record.ID); fault.CodeOf(stopped) != fault.Unavailable || revived {
		t.Errorf("it was stopped by %v, and wrote its record: %t", stopped, revived)
	}
}

func TestATicketSendsOneUploadOfOneTenant(t *testing.T) {
	s, _ := storeOnly(t)
	const name recipe.Upload = "key:0123abcd"
	ticket, err := s.UploadTicket(t.Context(), withKey(t, s, ada), name)
	if err != nil {
		t.Fatal(err)
	}
	others, _ := s.UploadTicket(t.Context(), withKey(t, s, bob), name)
	revoked, _ := s.UploadTicket(t.Context(), auth.Caller{Tenant: ada.Tenant, KeyID: "gone"}, name)
	for _, forged := range []string{"", revoked, ticket + "0", others[:len(others)-64] + ticket[len(ticket)-64:]} {
		if err := s.PutUploadByTicket(t.Context(), forged, strings.NewReader("x")); fault.CodeOf(err) != fault.Unauthenticated {
			t.Errorf("the ticket %q gives %v", forged, err)
		}
	}
	if err := s.PutUploadByTicket(t.Context(), ticket, strings.NewReader("x")); err != nil {
		t.Fatal(err)
	}
	for c, want := range map[*auth.Caller]bool{&ada: true, &bob: false} {
		if has, err := s.HasUpload(t.Context(), *c, name); has != want || err != nil {
			t.Errorf("%s has it: %t, %v", c.Tenant, has, err)
		}
	}
}

func TestKeysShareNoCacheOfWhatASecretFetched(t *testing.T) {
	r := recipe.Recipe{Steps: []recipe.Step{{Run: &recipe.Run{Shell: "fetch"}}}}
	keyOf := func(keyID string) string {
		return (&builder{caller: auth.Caller{KeyID: keyID}}).cacheKeys(r, claim.Order{})[0]
	}
	if keyOf("one") != keyOf("two") {
		t.Error("the keys of a tenant do not share a step that has no secret")
	}
	if r.Egress.Credentials = slices.Grow(r.Egress.Credentials, 1)[:1]; keyOf("one") == keyOf("two") {
		t.Error("two keys share a step that has a secret")
	}
}

func TestOutputIsBoundedAndPrintable(t *testing.T) {
	j := &buildLog{}
	out := j.output()
	fmt.Fprint(out, "\x1b[31mred\x1b[0m\r\n10\r100\nbell\a\xff")
	fmt.Fprint(out, " split\n"+strings.Repeat("x", maxLineBytes+1)+"\n")
	want := []string{"red", "100", "bell \uFFFD split", strings.Repeat("x", maxLineBytes), "x"}
	if got := j.tail(); !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
	for i := range 2 * maxOutputLines {
		fmt.Fprintln(out, i)
	}
	fmt.Fprint(out, "the error")
	out.Close()
	all, tail := j.all(), j.tail()
	if len(all) != maxOutputLines+1 || all[len(all)-1].Level != "warn" || len(tail) != tailLines || tail[tailLines-1] != "the error" {
		t.Errorf("it kept %d entries, and the tail %q", len(all), tail)
	}
}

func TestAPasswordInAnImagesNameIsRefusedBeforeItIsStored(t *testing.T) {
	s, _ := storeOnly(t)
	for _, name := range []string{"https://ada:hunter2@registry.test/app", "ada:hunter2@registry.test/app"} {
		_, err := s.StartBuild(t.Context(), ada, snapshot.NewBuildID(), recipe.Recipe{Base: recipe.Base{Image: name}}, nil)
		if fault.CodeOf(err) != fault.Invalid || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s gives %v", name, err)
		}
	}
}

// withKey returns a caller of c's tenant that has an API key, as the maker of a ticket always does.
func withKey(t *testing.T, s *Service, c auth.Caller) auth.Caller {
	_, key, err := auth.IssueKey(t.Context(), s.Nomad, c.Tenant, auth.Key{})
	if err != nil {
		t.Fatal(err)
	}
	return auth.CallerOf(c.Tenant, key)
}
