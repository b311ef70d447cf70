package control

import (
	"crypto/x509"
	"os/exec"
	"strings"
	"testing"
)

func TestPublicCAsArePEM(t *testing.T) {
	if !x509.NewCertPool().AppendCertsFromPEM([]byte(publicCAs())) {
		t.Error("the public CAs are not PEM")
	}
}

func TestNSSModuleGoesWhereChromiumLooks(t *testing.T) {
	for before, want := range map[string]string{
		"true":                      userNSSDir + "/pkcs11.txt",
		"mkdir -p " + newUserNSSDir: newUserNSSDir + "/pkcs11.txt",
		"mkdir -p " + newUserNSSDir + " " + userNSSDir: userNSSDir + "/pkcs11.txt",
		"mkdir elsewhere; ln -s elsewhere .pki":        "",
		"touch .pki":                                   "",
	} {
		home := t.TempDir()
		sh := func(script string) string {
			output, err := exec.Command("sh", "-ec", `cd "$0"; `+script, home).Output()
			check(t, err)
			return strings.TrimSpace(string(output))
		}
		sh(before)
		// The second is the agent of a later boot.
		check(t, addNSSModule(NewOwnFiles(nil), home))
		check(t, addNSSModule(NewOwnFiles(nil), home))
		if got := sh(`find . -name pkcs11.txt -printf '%P\n' -exec cat {} +`); want != "" && got != strings.TrimSpace(want+"\n"+nssModule) || want == "" && got != "" {
			t.Errorf("after %s: got %q, want %q", before, got, want)
		}
	}
}
