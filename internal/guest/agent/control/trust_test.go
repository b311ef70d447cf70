package control

import (
	"bytes"
	"crypto/x509"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/crypto/x509roots/fallback/bundle"
)

func someCAs(count int) (ders [][]byte) {
	for root := range bundle.Roots() {
		ders = append(ders, root.Certificate)
	}
	return ders[:count]
}

func TestJavaOverride(t *testing.T) {
	cas, dir := someCAs(5), t.TempDir()
	public, other, first, second, users := cas[0], cas[1], cas[2], cas[3], cas[4]
	override := filepath.Join(dir, javaOverride)
	write := func(name string, data []byte) { check(t, os.WriteFile(filepath.Join(dir, name), data, 0o644)) }
	want := func(ca [][]byte, trusted ...[]byte) {
		t.Helper()
		if err := writeJavaOverride(dir, ca); !os.IsNotExist(err) {
			check(t, err)
		}
		got := decodeKeystore(readKeystore(override))
		if !slices.EqualFunc(got, trusted, func(e keystoreEntry, der []byte) bool { return bytes.Equal(e.der, der) }) {
			t.Errorf("the override has %d certificates, which are not the %d wanted", len(got), len(trusted))
		}
	}

	write(javaStore, []byte("encrypted"))
	want([][]byte{first})
	write(javaStore, slices.Concat([]byte("\x30\x82\x00\x01 some format"), public, []byte("\x30\x82"), other))
	want([][]byte{first}, first, public, other)
	if kept, hasCA := keystoreWithoutCA(override); kept != nil || !hasCA {
		t.Error("a template would keep the agent's override")
	}

	// Debian's store takes in the CA of the day.
	write(javaStore, keystore{{alias: "debian:public.pem", der: public}, {alias: debianAlias, der: first}}.encode())
	want([][]byte{second}, second, public)
	if kept, _ := keystoreWithoutCA(filepath.Join(dir, javaStore)); !bytes.Contains(kept, public) || bytes.Contains(kept, first) {
		t.Error("a template would not keep Debian's store less the CA")
	}
	want(nil)

	want([][]byte{first}, first, public)
	write(javaOverride, append(decodeKeystore(readKeystore(override)), keystoreEntry{alias: "mine", der: users}).encode())
	want([][]byte{second}, users, second, public)
	if kept, _ := keystoreWithoutCA(override); !bytes.Contains(kept, users) || bytes.Contains(kept, second) {
		t.Error("a template would not keep the user's entry, less the CA")
	}

	write(javaOverride, keystore{{alias: "mine", der: users}}.encode())
	want([][]byte{first}, users)
}

func FuzzKeystores(f *testing.F) {
	whole := keystore{{alias: "a", added: 1, der: someCAs(1)[0]}}.encode()
	f.Add(whole[:len(whole)-20])
	f.Add(whole[:40])
	f.Fuzz(func(t *testing.T, content []byte) {
		scanCertificates(content)
		store := decodeKeystore(append(slices.Clip(content), jksChecksum(content)...))
		if again := decodeKeystore(store.encode()); len(again) != len(store) {
			t.Errorf("%d entries came back as %d", len(store), len(again))
		}
	})
}

func TestScanFindsEveryPublicCA(t *testing.T) {
	var all []byte
	count := 0
	for root := range bundle.Roots() {
		all, count = append(all, root.Certificate...), count+1
	}
	if found := scanCertificates(all); len(found) != count {
		t.Errorf("found %d of %d", len(found), count)
	}
	if !x509.NewCertPool().AppendCertsFromPEM([]byte(publicCAs())) {
		t.Error("the public CAs are not PEM")
	}
}

// Chromium itself reads it in the end-to-end tests.
func TestSQLiteReadsTheNSSDatabase(t *testing.T) {
	if _, err := exec.LookPath("python3"); err != nil {
		t.Skip("it needs Python's SQLite")
	}
	for count, want := range map[int]string{0: "ok 0", 1: "ok 2", 10: "ok 20"} {
		database, err := nssDatabase(someCAs(count))
		check(t, err)
		path := filepath.Join(t.TempDir(), "cert9.db")
		check(t, os.WriteFile(path, database, 0o644))
		got, err := exec.Command("python3", "-c", `import sqlite3, sys
ask = sqlite3.connect(sys.argv[1]).execute
print(*ask("pragma integrity_check").fetchone(), *ask("select count(a81) from nssPublic").fetchone())`, path).CombinedOutput()
		if strings.TrimSpace(string(got)) != want {
			t.Errorf("with %d CAs: %v: %s", count, err, got)
		}
	}
	if _, err := nssDatabase(someCAs(100)); err == nil {
		t.Error("more than a page was taken")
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
