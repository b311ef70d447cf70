package nssdb

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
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

// Chromium itself reads it in the end-to-end tests.
func TestSQLiteReadsTheNSSDatabase(t *testing.T) {
	if _, err := exec.LookPath("python3"); err != nil {
		t.Skip("it needs Python's SQLite")
	}
	for count, want := range map[int]string{0: "ok 0", 1: "ok 2", 10: "ok 20"} {
		database, err := Encode(someCAs(count))
		path := filepath.Join(t.TempDir(), "cert9.db")
		if err := errors.Join(err, os.WriteFile(path, database, 0o644)); err != nil {
			t.Fatal(err)
		}
		got, err := exec.Command("python3", "-c", `import sqlite3, sys
ask = sqlite3.connect(sys.argv[1]).execute
print(*ask("pragma integrity_check").fetchone(), *ask("select count(a81) from nssPublic").fetchone())`, path).CombinedOutput()
		if strings.TrimSpace(string(got)) != want {
			t.Errorf("with %d CAs: %v: %s", count, err, got)
		}
	}
	if _, err := Encode(someCAs(100)); err == nil {
		t.Error("more than a page was taken")
	}
}
