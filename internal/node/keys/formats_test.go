package keys

import (
	"testing"

	"github.com/yurt-sandbox/yurt/internal/golden"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

func TestFormatOfThePublicKey(t *testing.T) {
	golden.Complete(t, golden.Files{
		"public-key.json": storedPublicKey{Version: publicKeyVersion, PublicKey: snapshot.PublicKey{DataKey: "data-key", X25519: []byte("public")}},
	})
}
