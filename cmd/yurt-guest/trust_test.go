package main

import (
	"bytes"
	"encoding/hex"
	"encoding/pem"
	"slices"
	"strings"
	"testing"
)

// The slow end-to-end tests have the real Java and Chromium read these stores.
func TestEveryStoreFollowsTheCA(t *testing.T) {
	t.Parallel()
	v := restore(t, "slim", smallest)
	prepare := func() (inHex string) {
		id := identity("sandbox")
		id.CA, _ = newCA(t)
		check(t, v.Prepare(within(t), id, nil))
		block, _ := pem.Decode(id.CA)
		return hex.EncodeToString(block.Bytes)
	}
	read := func(file string) string {
		output, _ := v.try(t, `od -An -v -tx1 `+file+` | tr -d ' \n'`)
		return output
	}
	const override, database = "jdk/lib/security/jssecacerts", "/etc/yurt/nssdb/cert9.db"

	first := prepare()
	v.sh(t, `mkdir -p jdk/{bin,lib/security}; cp /bin/true jdk/bin/java
		grep -v -e ----- /etc/ssl/certs/ISRG_Root_X1.pem | base64 -d >jdk/lib/security/cacerts; jdk/bin/java`)
	eventually(t, "the runtime has the CA", func() bool { return strings.Contains(read(override), first) })
	second := prepare()
	for _, store := range []string{override, database} {
		if got := read(store); strings.Contains(got, first) || !strings.Contains(got, second) {
			t.Errorf("%s has not followed the CA", store)
		}
	}
	v.expect(t, "stat -c %U .pki .pki/nssdb .pki/nssdb/pkcs11.txt "+override+" | uniq", "user")

	v.expect(t, "cat /etc/chromium/policies/managed/*", `{"EncryptedClientHelloEnabled": false}`)

	v.sh(t, "test -e /etc/skel/.pki/nssdb/pkcs11.txt && mv jdk moved")
	changes, names := v.export(t)
	if want := []string{"home/user/moved/bin/java", "home/user/moved/lib/security/cacerts"}; !slices.Equal(names, want) {
		t.Errorf("exported %q, want %q", names, want)
	}
	for _, dir := range []string{".pki", "etc/yurt", "chrom"} {
		if bytes.Contains(changes, []byte(dir)) {
			t.Errorf("the export has the agent's directory %s", dir)
		}
	}
}
