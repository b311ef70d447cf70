package vault_test

import (
	"context"
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"slices"
	"strings"
	"testing"

	"github.com/yurt-sandbox/yurt/internal/plan"
	"github.com/yurt-sandbox/yurt/vault"
	"github.com/yurt-sandbox/yurt/vault/vaulttest"
)

func TestFixedPublicKeysAreNoticedAndCanBeReplaced(t *testing.T) {
	s := vaulttest.Start(t)
	const config = "auth/jwt-nomad/config"
	jwks := must(s.Root.Logical().Read(config))(t).Data["jwks_url"].(string)
	public, _, err := ed25519.GenerateKey(nil)
	ok(t, err)
	s.Write(t, config, object{"jwt_validation_pubkeys": string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: must(x509.MarshalPKIXPublicKey(public))(t)}))})
	noticed := func(ctx context.Context) bool {
		return slices.ContainsFunc(must(s.Admin.PlanSetup(ctx, vault.SetupOptions{KeepTrust: true}))(t), func(step plan.Step) bool {
			return strings.HasPrefix(step.Note, vault.FixedKeysNote)
		})
	}
	if !noticed(t.Context()) {
		t.Error("the plan says nothing of the fixed keys")
	}
	if ok(t, vaulttest.Apply(s.Admin.PlanSetup(t.Context(), vault.SetupOptions{JWKSURL: jwks}))); noticed(t.Context()) {
		t.Error("they are still there")
	}
	newKeyHolder(t, s, "trusting").wantWorking()
}
