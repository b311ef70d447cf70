package vault_test

import (
	"os"
	"os/exec"
	"slices"
	"testing"

	"github.com/hashicorp/vault/api"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/vault"
	"github.com/yurt-sandbox/yurt/vault/vaulttest"
)

func TestKeys(t *testing.T) {
	withVault(t, map[string]func(*testing.T, *vaulttest.Server){
		"who can use a key":         testKeyAccess,
		"revocation":                testRevocation,
		"outages":                   testKeyOutages,
		"rotation":                  testKeyRotation,
		"an imported key":           testImportedKey,
		"the tenant's own Vault":    testTenantsVault,
		"wrong settings":            testWrongKeySettings,
		"a lost setting":            testLostSetting,
		"a lost setting, old store": testLostSettingAfterAnUpgrade,
		"a change under way":        testKeyChangeUnderWay,
		"a lagging standby":         testLaggingStandby,
	})
}

func testKeyAccess(t *testing.T, s *vaulttest.Server) {
	login := func(jwt string) (*api.Secret, error) {
		return s.Root.Logical().Write("auth/jwt-nomad/login", object{"role": "yurt-snapshots-default", "jwt": jwt})
	}
	for what, jwt := range map[string]string{
		"another tenant":                  s.JWT(t, "other", vault.KeysIdentityName, vault.KeysIdentityAudience),
		"the gateway's identity":          s.JWT(t, tenant, vault.IdentityName, vault.IdentityAudience),
		"a vault block with the audience": s.JWT(t, tenant, "vault_default", vault.KeysIdentityAudience),
		"a name with the same ending":     s.JWT(t, tenant, "vault_yurt_snapshots", vault.KeysIdentityAudience),
	} {
		if _, err := login(jwt); err == nil {
			t.Errorf("%s logged in", what)
		}
	}
	node := must(login(s.JWT(t, tenant, vault.KeysIdentityName, vault.KeysIdentityAudience)))(t).Auth.ClientToken
	gateway, apiToken := gatewayToken(t, s), must(s.Admin.APIToken(t.Context()))(t)
	for _, c := range []struct{ token, path, want string }{
		{node, "yurt-transit/encrypt/snapshots.default", "update"},
		{node, "yurt-transit/decrypt/snapshots.default", "update"},
		{node, "yurt-transit/decrypt/snapshots.default-2", "deny"},
		{node, "yurt-transit/decrypt/sessions.default", "deny"},
		{node, "yurt-transit/keys/snapshots.default", "deny"},
		{node, "secret/data/yurt/default/secrets/a", "deny"},
		{node, "secret/data/yurt-keys/default/current", "read"},
		{node, "secret/data/yurt-keys/default-2/current", "deny"},
		{gateway, "yurt-transit/decrypt/snapshots.default", "deny"},
		{apiToken, "yurt-transit/decrypt/snapshots.default", "deny"},
		{apiToken, "secret/data/yurt-keys/default/current", "deny"},
	} {
		if got := must(s.Root.Sys().Capabilities(c.token, c.path))(t); !slices.Equal(got, []string{c.want}) {
			t.Errorf("%s: got %v, want %s", c.path, got, c.want)
		}
	}
}

func testRevocation(t *testing.T, s *vaulttest.Server) {
	h, other := newKeyHolder(t, s, "revoking"), newKeyHolder(t, s, "revoking-not")
	const key = "yurt-transit/keys/snapshots.revoking"
	for way, revoke := range map[string]func() (undo func()){
		"deleting the policy": func() func() { return deletePolicy(t, s, "yurt-snapshots-revoking") },
		"deleting the key":    func() func() { return deleteKey(t, s, "yurt-transit", "snapshots.revoking") },
		"raising min_decryption_version": func() func() {
			s.Write(t, key+"/rotate", nil)
			s.Write(t, key+"/config", object{"min_decryption_version": 2})
			return func() { s.Write(t, key+"/config", object{"min_decryption_version": 1}) }
		},
	} {
		t.Log(way)
		undo := revoke()
		h.wantRevoked()
		other.wantWorking()
		// None of these may bring the key back, or put a new one in its place: restoring a backup would then fail.
		ok(t, vaulttest.Apply(s.Admin.PlanTenant(t.Context(), h.tenant)))
		_, _ = h.keys.Wrap(t.Context(), []byte("a data key"))
		_, err := h.ring.Rewrap(t.Context(), h.keys)
		wantFault(t, err, fault.KeyRevoked, "is revoked")
		h.wantRevoked()
		undo()
		h.wantWorking()
	}
}

func testKeyOutages(t *testing.T, s *vaulttest.Server) {
	h := newKeyHolder(t, s, "outages")
	s.Seal(t)
	h.want(fault.Unavailable, "sealed")
	s.Unseal(t)
	h.wantWorking()

	restore := deletePolicy(t, s, "yurt-key-location-outages")
	h.keys, h.ring = h.newNode()
	h.want(fault.Unavailable, "set the tenant up again")
	restore()

	// An expired token is refused in the same words as a revoked key.
	s.Write(t, "auth/jwt-nomad/role/yurt-snapshots-outages", object{"role_type": "jwt", "bound_claims_type": "glob", "token_ttl": "2s"})
	h.keys, h.ring = h.newNode()
	h.wantWorking()
	h.setJWT(s.JWT(t, h.tenant, vault.KeysIdentityName, "another audience"))
	vaulttest.Eventually(t, "the token has expired", func() bool { return h.ring.Check(t.Context(), h.keys) != nil })
	h.want(fault.Unavailable, "refused the sandbox's workload identity")
	ok(t, vaulttest.Apply(s.Admin.PlanTenant(t.Context(), h.tenant)))
	ok(t, os.Remove(h.jwtFile))
	h.want(fault.Invalid, `name = "yurt_snapshots"`)
	h.setJWT(s.JWT(t, h.tenant, vault.KeysIdentityName, vault.KeysIdentityAudience))
	h.wantWorking()

	ok(t, h.keys.Close(t.Context()))
	wantFault(t, h.ring.Check(t.Context(), h.keys), fault.Unavailable, "has ended")
	_, err := s.Node(t).Keys("never-set-up", h.jwtFile).Wrap(t.Context(), []byte("a data key"))
	wantFault(t, err, fault.Unavailable, "check that the tenant is set up")
}

func testKeyRotation(t *testing.T, s *vaulttest.Server) {
	h := newKeyHolder(t, s, "rotating")
	s.Write(t, "yurt-transit/keys/snapshots.rotating/rotate", nil)
	h.wantWorking()
	h.rewrap()
	s.Write(t, "yurt-transit/keys/snapshots.rotating/config", object{"min_decryption_version": 2})
	h.wantWorking()
}

func testImportedKey(t *testing.T, s *vaulttest.Server) {
	h := newKeyHolder(t, s, "importing")
	const key = "snapshots.importing.own"
	importKey := func(material string) {
		cmd := exec.Command("vault", "transit", "import", "yurt-transit/keys/"+key, material, "type=aes256-gcm96", "allow_rotation=true")
		cmd.Env = []string{"HOME=" + t.TempDir(), "VAULT_ADDR=" + s.Config.Address, "VAULT_TOKEN=" + s.Root.Token()}
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
	}
	const material = "dGhlIDMyIGJ5dGVzIHRoYXQgYSB0ZW5hbnQga2VlcHM="
	importKey(material)
	h.locate("current", object{"key": key})
	h.wantWorking()
	h.rewrap()
	deleteKey(t, s, "yurt-transit", "snapshots.importing")
	h.wantWorking()

	deleteKey(t, s, "yurt-transit", key)
	h.wantRevoked()
	importKey(material)
	h.wantWorking()

	s.Write(t, "yurt-transit/keys/"+key+"/rotate", nil)
	h.rewrap()
	s.Write(t, "yurt-transit/keys/"+key+"/config", object{"min_decryption_version": 2})
	h.wantWorking()
}

func testWrongKeySettings(t *testing.T, s *vaulttest.Server) {
	h := newKeyHolder(t, s, "wrong")
	for want, fields := range map[string]object{
		`it has "adress"`:         {"adress": s.Config.Address}, //nolint:misspell // the mistake under test
		`it has "key"`:            {"key": 1},
		"snapshots.wrong.NAME":    {"key": "snapshots.wrong-2"},
		"takes only a key":        {"mount": "other"},
		"must start with https":   {"address": "http://vault.invalid", "key": "k"},
		"is not a valid key name": {"address": s.Config.Address},
		"no PEM certificate":      {"address": s.Config.Address, "key": "k", "ca_cert": "/a/path"},
	} {
		h.locate("current", fields)
		h.keys, h.ring = h.newNode()
		h.want(fault.Unavailable, want)
	}
}
