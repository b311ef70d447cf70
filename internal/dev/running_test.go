//go:build linux

package dev

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/needs"
)

func TestFind(t *testing.T) {
	registry := filepath.Join(t.TempDir(), "running")
	start := func(dir string) func() error {
		withdraw, err := announce(registry, dir, map[string]string{"DIR": dir})
		if err != nil {
			t.Fatal(err)
		}
		return withdraw
	}
	expect := func(dir, want string) {
		t.Helper()
		vars, err := find(registry, dir)
		got := vars["DIR"]
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, want) {
			t.Errorf("find(%q) gave %q, want %q", dir, got, want)
		}
	}

	expect("", "no yurt dev is ready")
	withdrawA := start("/srv/a")
	expect("", "/srv/a")
	expect("/srv/b", "no yurt dev is ready on /srv/b")
	defer start("/srv/b")() //nolint:errcheck // The directory is removed anyway.
	expect("", "running more than once")
	expect("/srv/x/../b/", "/srv/b")

	// A crash leaves the file, and no lock on it.
	left, err := os.ReadFile(announcementPath(registry, "/srv/a"))
	if err != nil || withdrawA() != nil || os.WriteFile(announcementPath(registry, "/srv/a"), left, 0o600) != nil {
		t.Fatal("cannot stage a crash")
	}
	expect("/srv/a", "no yurt dev is ready")
	expect("", "/srv/b")

	defer start(canonical(DefaultDataDir))() //nolint:errcheck // As above.
	expect("", "yurt-dev")
}

func TestOnlyTheUserWhoRanSudoReadsTheTokens(t *testing.T) {
	needs.Root(t, "to give a file away")
	t.Setenv("SUDO_UID", "4321")
	registry := filepath.Join(t.TempDir(), "running")
	withdraw, err := announce(registry, "/srv/a", nil)
	if err != nil {
		t.Fatal(err)
	}
	var stat unix.Stat_t
	if err := unix.Stat(announcementPath(registry, "/srv/a"), &stat); err != nil || stat.Uid != 4321 || stat.Mode&0o777 != 0o600 {
		t.Errorf("owner %d, mode %o, error %v", stat.Uid, stat.Mode, err)
	}
	if err := withdraw(); err != nil {
		t.Error(err)
	}
}
