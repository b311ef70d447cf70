package vault_test

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/hashicorp/vault/api"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/linkcert"
	"github.com/yurt-sandbox/yurt/vault"
	"github.com/yurt-sandbox/yurt/vault/vaulttest"
)

func TestSetup(t *testing.T) {
	withVault(t, map[string]func(*testing.T, *vaulttest.Server){
		"can be repeated":        testSetupAgain,
		"refuses what is unsafe": testSetupRefusals,
		"link":                   testLink,
		"who can log in":         testLogin,
		"least privilege":        testLeastPrivilege,
		"intermediates":          testIntermediates,
	})
}

func testSetupAgain(t *testing.T, s *vaulttest.Server) {
	state := func() []byte {
		return slices.Concat(
			must(s.Node(t).CA(t.Context(), tenant))(t),
			must(s.API.IssueLink(t.Context()))(t).CA,
			must(s.API.TokenKey(t.Context(), tenant))(t),
		)
	}
	before := state()
	config := must(s.Root.Logical().Read("auth/jwt-nomad/config"))(t).Data
	config["default_role"] = "of-other-jobs"
	s.Write(t, "auth/jwt-nomad/config", config)
	s.Write(t, "yurt-transit/keys/tokens.default/rotate", nil)

	ok(t, vaulttest.Apply(s.Admin.PlanSetup(t.Context(), vault.SetupOptions{})))
	ok(t, vaulttest.Apply(s.Admin.PlanSetup(t.Context(), vault.SetupOptions{JWKSURL: config["jwks_url"].(string)})))
	ok(t, vaulttest.Apply(s.Admin.PlanTenant(t.Context(), tenant)))
	if !bytes.Equal(before, state()) {
		t.Error("a CA or the token key changed")
	}
	if role := must(s.Root.Logical().Read("auth/jwt-nomad/config"))(t).Data["default_role"]; role != "of-other-jobs" {
		t.Errorf("the auth method's default role became %q", role)
	}
}

func testSetupRefusals(t *testing.T, s *vaulttest.Server) {
	for _, name := range []string{"", "Default", "*", "a/b", `a"`} {
		wantFault(t, vaulttest.Apply(s.Admin.PlanTenant(t.Context(), name)), fault.Invalid, "cannot be a tenant")
	}
	ok(t, s.Root.Sys().Mount("old", &api.MountInput{Type: "kv"}))
	admin := must(vault.NewAdmin(vault.Config{Address: s.Config.Address, KVMount: "old"}, s.Root.Token()))(t)
	if vaulttest.Apply(admin.PlanSetup(t.Context(), vault.SetupOptions{})) == nil {
		t.Error("a KV version 1 engine was taken for yurt's own")
	}
	_, err := s.Node(t).CA(t.Context(), "unknown")
	wantFault(t, err, fault.NotFound, "no interception CA")
	_, err = s.API.TokenKey(t.Context(), "unknown")
	wantFault(t, err, fault.Unavailable, "set the tenant up")
}

func testLink(t *testing.T, s *vaulttest.Server) {
	for role, want := range map[vault.LinkRole]struct {
		name  string
		usage x509.ExtKeyUsage
	}{
		vault.LinkNode: {linkcert.NodeName, x509.ExtKeyUsageServerAuth},
		vault.LinkAPI:  {linkcert.APIName, x509.ExtKeyUsageClientAuth},
	} {
		issued := must(s.Admin.IssueLink(t.Context(), role))(t)
		leaf := must(tls.X509KeyPair(issued.Certificate, issued.Key))(t).Leaf
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM(issued.CA)
		must(leaf.Verify(x509.VerifyOptions{DNSName: want.name, Roots: roots, KeyUsages: []x509.ExtKeyUsage{want.usage}}))(t)
		if len(leaf.ExtKeyUsage) != 1 {
			t.Errorf("the %s certificate has the usages %v", role, leaf.ExtKeyUsage)
		}
	}
}

func login(s *vaulttest.Server, jwt string) (*api.Secret, error) {
	return s.Root.Logical().Write("auth/jwt-nomad/login", object{"role": "yurt-egress-default", "jwt": jwt})
}

func gatewayToken(t *testing.T, s *vaulttest.Server) string {
	return must(login(s, s.JWT(t, tenant, vault.IdentityName, vault.IdentityAudience)))(t).Auth.ClientToken
}

func testLogin(t *testing.T, s *vaulttest.Server) {
	gatewayToken(t, s)
	for what, jwt := range map[string]string{
		"another tenant":                  s.JWT(t, "other", vault.IdentityName, vault.IdentityAudience),
		"another audience":                s.JWT(t, tenant, vault.IdentityName, "vault.io"),
		"a vault block with the audience": s.JWT(t, tenant, "vault_default", vault.IdentityAudience),
		"a name with the same ending":     s.JWT(t, tenant, "vault_yurt_egress", vault.IdentityAudience),
	} {
		if _, err := login(s, jwt); err == nil {
			t.Errorf("%s logged in", what)
		}
	}
}

func testLeastPrivilege(t *testing.T, s *vaulttest.Server) {
	gateway, apiToken := gatewayToken(t, s), must(s.Admin.APIToken(t.Context()))(t)
	for _, c := range []struct {
		token, path string
		want        []string
	}{
		{apiToken, "secret/data/yurt/default/secrets/a", []string{"create", "update"}},
		{apiToken, "secret/data/elsewhere", []string{"deny"}},
		{apiToken, "yurt-link/issue/node", []string{"deny"}},
		{apiToken, "yurt-transit/decrypt/sessions.default", []string{"deny"}},
		{gateway, "secret/data/yurt/default/secrets/a", []string{"read"}},
		{gateway, "secret/data/yurt/default-2/secrets/a", []string{"deny"}},
		{gateway, "secret/metadata/yurt/default/secrets", []string{"deny"}},
		{gateway, "yurt-ca/other/root/sign-intermediate", []string{"deny"}},
		{gateway, "yurt-transit/hmac/tokens.default", []string{"deny"}},
		{gateway, "auth/token/revoke-accessor", []string{"deny"}},
		{gateway, "auth/token/create", []string{"deny"}},
	} {
		if got := must(s.Root.Sys().Capabilities(c.token, c.path))(t); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", c.path, got, c.want)
		}
	}
}

func testIntermediates(t *testing.T, s *vaulttest.Server) {
	client := must(s.Root.Clone())(t)
	client.SetToken(gatewayToken(t, s))
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))(t)
	der := must(x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{}, key))(t)
	// sign returns nil if Vault refuses. A nil in change leaves that parameter out.
	sign := func(change object) *x509.Certificate {
		request := object{"csr": string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der})), "common_name": "test", "ttl": "24h0m0s", "max_path_length": "0"}
		maps.Copy(request, change)
		maps.DeleteFunc(request, func(_ string, value any) bool { return value == nil })
		reply, err := client.Logical().Write("yurt-ca/default/root/sign-intermediate", request)
		if err != nil {
			return nil
		}
		block, _ := pem.Decode([]byte(reply.Data["certificate"].(string)))
		return must(x509.ParseCertificate(block.Bytes))(t)
	}
	if sign(nil) == nil {
		t.Fatal("Vault refused the intermediate that a node asks for")
	}
	for _, change := range []object{
		{"ttl": "8760h"}, {"ttl": nil}, {"ttl": ""}, {"ttl": 0}, {"ttl": 31536000}, {"ttl": []string{}}, {"TTL": "8760h"}, {"not_after": "2035-01-01T00:00:00Z"},
		{"max_path_length": "1"}, {"max_path_length": -1}, {"max_path_length": ""}, {"use_csr_values": true},
	} {
		if cert := sign(change); cert != nil && (time.Until(cert.NotAfter) > 24*time.Hour || !cert.MaxPathLenZero) {
			t.Errorf("with %v, Vault signed an intermediate of path length %d until %v", change, cert.MaxPathLen, cert.NotAfter)
		}
	}
}
