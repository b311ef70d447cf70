package java

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/crypto/x509roots/fallback/bundle"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func someCAs(count int) (ders [][]byte) {
	for root := range bundle.Roots() {
		ders = append(ders, root.Certificate)
	}
	return ders[:count]
}

func TestJavaOverride(t *testing.T) {
	cas, dir := someCAs(5), t.TempDir()
	public, other, first, second, users := cas[0], cas[1], cas[2], cas[3], cas[4]
	override := filepath.Join(dir, overrideFile)
	write := func(name string, data []byte) { check(t, os.WriteFile(filepath.Join(dir, name), data, 0o644)) }
	want := func(ca [][]byte, trusted ...[]byte) {
		t.Helper()
		if err := writeOverride(dir, ca); !os.IsNotExist(err) {
			check(t, err)
		}
		got := decodeKeystore(readKeystore(override))
		if !slices.EqualFunc(got, trusted, func(e keystoreEntry, der []byte) bool { return bytes.Equal(e.der, der) }) {
			t.Errorf("the override has %d certificates, which are not the %d wanted", len(got), len(trusted))
		}
	}

	write(storeFile, []byte("encrypted"))
	want([][]byte{first})
	write(storeFile, slices.Concat([]byte("\x30\x82\x00\x01 some format"), public, []byte("\x30\x82"), other))
	want([][]byte{first}, first, public, other)
	if kept, hasCA := WithoutCA(override); kept != nil || !hasCA {
		t.Error("a template would keep the agent's override")
	}

	// Debian's store takes in the CA of the day.
	write(storeFile, keystore{{alias: "debian:public.pem", der: public}, {alias: debianAlias, der: first}}.encode())
	want([][]byte{second}, second, public)
	if kept, _ := WithoutCA(filepath.Join(dir, storeFile)); !bytes.Contains(kept, public) || bytes.Contains(kept, first) {
		t.Error("a template would not keep Debian's store less the CA")
	}
	want(nil)

	want([][]byte{first}, first, public)
	write(overrideFile, append(decodeKeystore(readKeystore(override)), keystoreEntry{alias: "mine", der: users}).encode())
	want([][]byte{second}, users, second, public)
	if kept, _ := WithoutCA(override); !bytes.Contains(kept, users) || bytes.Contains(kept, second) {
		t.Error("a template would not keep the user's entry, less the CA")
	}

	write(overrideFile, keystore{{alias: "mine", der: users}}.encode())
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
}
