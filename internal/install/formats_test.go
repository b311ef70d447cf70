package install

import (
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/internal/golden"
)

func TestFormats(t *testing.T) {
	golden.Complete(t, golden.Files{
		"variables.json": map[string]string{"version": formatVersion, "settings": settingsPath, "tenant": tenantsPrefix + "acme"},
		"settings.json": Settings{
			VaultAddress: "https://vault.example.com", VaultNamespace: "team", VaultCA: "certificate", VaultCAFile: "/etc/vault-ca.pem",
			JWTMount: "jwt", KVMount: "kv", PKIMount: "pki", LinkTTL: time.Hour,
			Store: "s3://bucket", NodePort: 1, NodeJob: true, Replicas: 2, APIPort: 3, APITLS: true,
			APIDriver: "exec", APIBinary: "/usr/bin/yurt", APINodePool: "control", APIArgs: []string{"--flag"},
		},
	})
}
