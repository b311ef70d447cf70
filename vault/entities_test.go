package vault_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/hashicorp/vault/api"

	"github.com/yurt-sandbox/yurt/vault"
	"github.com/yurt-sandbox/yurt/vault/vaulttest"
)

func TestEntities(t *testing.T) {
	withVault(t, map[string]func(*testing.T, *vaulttest.Server){
		"lives leave nothing": testLivesLeaveNothing,
		"the clean-up":        testEntityCleanUp,
	})
}

// jobsSandbox is a sandbox with a job of its own, as a steered slot or one of a custom size has.
type jobsSandbox struct {
	keys    *vault.Keys
	session *vault.Session
}

func newJobsSandbox(t *testing.T, s *vaulttest.Server, tenant, job string) jobsSandbox {
	identity := func(name, audience string) string {
		file := filepath.Join(t.TempDir(), name)
		ok(t, os.WriteFile(file, []byte(s.JobsJWT(t, tenant, job, name, audience)), 0o600))
		return file
	}
	node := s.Node(t)
	return jobsSandbox{
		node.Keys(tenant, identity(vault.KeysIdentityName, vault.KeysIdentityAudience)),
		node.Session(vault.SessionConfig{Tenant: tenant, JWTFile: identity(vault.IdentityName, vault.IdentityAudience), StateDir: t.TempDir()}),
	}
}

func (b jobsSandbox) work(t *testing.T) {
	must(b.keys.Wrap(t.Context(), []byte("a data key")))(t)
	wantValue(t, b.session, "token", "api.example.com", "value")
}

func (b jobsSandbox) live(t *testing.T) {
	b.work(t)
	ok(t, b.keys.Close(t.Context()))
	ok(t, b.session.Revoke(t.Context()))
}

func setUpTenantWithSecret(t *testing.T, s *vaulttest.Server, tenant string) {
	ok(t, vaulttest.Apply(s.Admin.PlanTenant(t.Context(), tenant)))
	must(s.API.PutSecret(t.Context(), tenant, "token", "value", boundTo("api.example.com")))(t)
}

func testLivesLeaveNothing(t *testing.T, s *vaulttest.Server) {
	setUpTenantWithSecret(t, s, "living")
	own, location := startTenantsVault(t, s, "living")
	s.Write(t, "secret/data/yurt-keys/living/current", object{"data": location})
	newJobsSandbox(t, s, "living", "first").live(t)
	census := func() string {
		return fmt.Sprintf("%+v, and in the tenant's own %+v", vaulttest.Count(t, s.Root), vaulttest.Count(t, own.Root))
	}
	// A login that changes its entity is a write to Vault's storage.
	written := func() any {
		return s.Write(t, "identity/lookup/entity", object{"alias_name": vault.KeysIdentityAudience, "alias_mount_accessor": accessorOf(t, s, "jwt-nomad")}).
			Data["aliases"].([]any)[0].(object)["last_update_time"]
	}
	before := census()
	for n := range 5 {
		newJobsSandbox(t, s, "living", fmt.Sprint("pool/slot-", n)).live(t)
	}
	if after := census(); after != before {
		t.Fatalf("Vault had %s; it has %s", before, after)
	}
	last := written()
	if newJobsSandbox(t, s, "living", "last").live(t); written() != last {
		t.Error("a login has rewritten its entity")
	}
}

func accessorOf(t *testing.T, s *vaulttest.Server, method string) string {
	return must(s.Root.Sys().ListAuth())(t)[method+"/"].Accessor
}

func testEntityCleanUp(t *testing.T, s *vaulttest.Server) {
	setUpTenantWithSecret(t, s, "littering")
	for _, role := range []string{"yurt-egress-littering", "yurt-snapshots-littering"} { // as the first release wrote them
		s.Write(t, "auth/jwt-nomad/role/"+role, object{
			"role_type": "jwt", "bound_claims_type": "glob", "user_claim": "sub", "claim_mappings": object{"nomad_allocation_id": "nomad_allocation_id"},
		})
	}
	newJobsSandbox(t, s, "littering", "pool/slot-1").live(t)
	running := newJobsSandbox(t, s, "littering", "pool/slot-2")
	running.work(t)

	ok(t, s.Root.Sys().EnableAuthWithOptions("another-nomad", &api.EnableAuthOptions{Type: "jwt"}))
	ours, theirs := accessorOf(t, s, "jwt-nomad"), accessorOf(t, s, "another-nomad")
	for _, aliases := range []map[string]string{
		{},
		{ours: "billing"},
		{ours: "a:yurt_egress"},
		{ours: "global:littering:job:group:task:vault_default"},
		{ours: "global:yurt-system:yurt-api:api:api:yurt_api"},
		{theirs: "global:littering:job:group:task:yurt_egress"},
		{ours: "global:littering:merged:group:task:yurt_egress", theirs: "somebody"},
	} {
		id := s.Write(t, "identity/entity", nil).Data["id"]
		for accessor, name := range aliases {
			s.Write(t, "identity/entity-alias", object{"canonical_id": id, "mount_accessor": accessor, "name": name})
		}
	}

	ok(t, vaulttest.Apply(s.Admin.PlanTenant(t.Context(), "littering")))
	ok(t, must(s.Admin.PlanTenant(t.Context(), "littering"))(t).Conflicts())
	before, left := vaulttest.Count(t, s.Root).Entities, must(s.Admin.LeftEntities(t.Context()))(t)
	var names []string
	for _, entity := range left {
		names = append(names, entity.Aliases...)
	}
	const start = "global:littering:pool/slot-"
	want := []string{start + "1:group:task:yurt_egress", start + "1:group:task:yurt_snapshots", start + "2:group:task:yurt_egress", start + "2:group:task:yurt_snapshots"}
	if slices.Sort(names); !slices.Equal(names, want) {
		t.Fatalf("it would delete %q", names)
	}
	if deleted, after := must(s.Admin.DeleteEntities(t.Context(), left))(t), vaulttest.Count(t, s.Root).Entities; deleted != 4 || after != before-4 {
		t.Errorf("it deleted %d, and %d of %d are left", deleted, after, before)
	}
	running.live(t)
	if left := must(s.Admin.LeftEntities(t.Context()))(t); len(left) > 0 {
		t.Errorf("%v came back", left)
	}
}
