package vault_test

import (
	"encoding/pem"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"testing"

	"github.com/hashicorp/vault/api"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/vault"
	"github.com/yurt-sandbox/yurt/vault/vaulttest"
)

// startTenantsVault sets a second Vault up as docs/operating/keys.md tells a customer to, and returns the setting that names it.
func startTenantsVault(t *testing.T, operator *vaulttest.Server, tenant string) (*vaulttest.Server, object) {
	own := vaulttest.Start(t)
	ok(t, own.Root.Sys().Mount("transit", &api.MountInput{Type: "transit"}))
	own.Write(t, "transit/keys/yurt", nil)
	ok(t, own.Root.Sys().PutPolicy("yurt-snapshots", `
		path "transit/encrypt/yurt" { capabilities = ["update"] }
		path "transit/decrypt/yurt" { capabilities = ["update"] }`))
	ok(t, own.Root.Sys().EnableAuthWithOptions("operator", &api.EnableAuthOptions{Type: "jwt"}))
	own.Write(t, "auth/operator/config", must(operator.Root.Logical().Read("auth/jwt-nomad/config"))(t).Data)
	own.Write(t, "auth/operator/role/yurt-snapshots", object{
		"role_type": "jwt", "user_claim": "aud", "bound_audiences": vault.KeysIdentityAudience,
		"bound_claims_type": "glob", "bound_claims": object{"nomad_namespace": tenant, "sub": "*:yurt_snapshots"},
		"token_policies": "yurt-snapshots", "token_ttl": "15m",
	})
	front := httptest.NewTLSServer(httputil.NewSingleHostReverseProxy(must(url.Parse(own.Config.Address))(t)))
	t.Cleanup(front.Close)
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: front.Certificate().Raw})
	return own, object{"address": front.URL, "ca_cert": string(ca), "jwt_mount": "operator", "key": "yurt"}
}

func testTenantsVault(t *testing.T, s *vaulttest.Server) {
	h := newKeyHolder(t, s, "sovereign")
	own, location := startTenantsVault(t, s, h.tenant)
	h.locate("current", location)

	// The data key is still under the operator's key, and nothing starts without the tenant's.
	h.keys, h.ring = h.newNode()
	h.wantWorking()
	undo := deletePolicy(t, own, "yurt-snapshots")
	h.want(fault.Unavailable, "refuses the new key")
	undo()
	h.wantWorking()

	h.rewrap()
	restoreOperators := deleteKey(t, s, "yurt-transit", "snapshots.sovereign")
	h.wantWorking()
	own.Write(t, "transit/keys/yurt/rotate", nil)
	own.Write(t, "transit/keys/yurt/config", object{"min_decryption_version": 2})
	h.wantRevoked()
	own.Write(t, "transit/keys/yurt/config", object{"min_decryption_version": 1})
	h.rewrap()
	own.Write(t, "transit/keys/yurt/config", object{"min_decryption_version": 2})
	h.wantWorking()

	own.Seal(t)
	h.want(fault.Unavailable, "sealed")
	own.Unseal(t)
	undo = deleteKey(t, own, "transit", "yurt")
	h.wantRevoked()
	// With no engine at the path, Vault refuses nothing: it answers 404.
	ok(t, own.Root.Sys().Unmount("transit"))
	h.want(fault.Unavailable, "answered with an error")
	ok(t, own.Root.Sys().Mount("transit", &api.MountInput{Type: "transit"}))
	undo()
	h.wantWorking()

	// This Vault keeps its tokens. Losing them is no revocation, and Close leaves none.
	const leases = "sys/leases/lookup/auth/operator/login"
	own.Write(t, "sys/leases/revoke-prefix/auth/operator", object{"sync": true})
	ok(t, h.ring.Check(t.Context(), h.keys))
	if must(own.Root.Logical().List(leases))(t) == nil {
		t.Fatal("the node's token is not listed")
	}
	ok(t, h.keys.Close(t.Context()))
	vaulttest.Eventually(t, "the token is revoked", func() bool { return must(own.Root.Logical().List(leases))(t) == nil })

	// And back to the operator's key.
	restoreOperators()
	h.locate("previous", location)
	h.locate("current", object{"key": "snapshots.sovereign"})
	h.rewrap()
	own.Seal(t)
	h.keys, h.ring = h.newNode()
	h.wantWorking()
}
