//go:build linux

package dev

import (
	"context"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
)

func TestShellQuote(t *testing.T) {
	for _, text := range []string{"", "plain", "two words", "it's", `"$(false)" \ ` + "`false`", "a\nb", "~", "*", "a=b"} {
		got, err := exec.Command("sh", "-c", "printf '<%s>' "+ShellQuote(text)).Output()
		if err != nil || string(got) != "<"+text+">" {
			t.Errorf("%q came back as %q, %v", text, got, err)
		}
	}
}

func TestStacksGetPortsOfTheirOwn(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer taken.Close()
	all := []int{portOf(taken.Addr().String()), usualPorts.Nomad}
	for range 2 {
		p := ports{Vault: all[0]}
		release, err := p.reserve(usualPorts.Nomad)
		if err != nil {
			t.Fatal(err)
		}
		defer release()
		for _, port := range p.each() {
			if slices.Contains(all, *port) {
				t.Errorf("port %d was given out although it is taken", *port)
			}
			all = append(all, *port)
		}
	}
}

func TestStateOfAnotherVersionIsRefused(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "state.json"), []byte(`{"version": 2}`), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := LoadState(dir); err == nil || !strings.Contains(err.Error(), "format version 2") {
		t.Errorf("got %v", err)
	}
}

func TestCommandGetsSignalsAndGivesAShellsStatus(t *testing.T) {
	signals := make(chan os.Signal, 1)
	signals <- syscall.SIGTERM
	if status, err := runCommand(exec.Command("sleep", "600"), signals); status != 143 || err != nil {
		t.Errorf("got status %d, %v", status, err)
	}
}

func TestAPartThatCannotStartShowsItsLog(t *testing.T) {
	dir := &dataDir{real: t.TempDir()}
	for _, name := range []string{"logs", "run"} {
		if err := os.Mkdir(filepath.Join(dir.real, name), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	t.Setenv("VAULT_TOKEN", "the user's own")
	_, err := supervise(t.Context(), dir, part{
		name:  "broken",
		argv:  []string{"sh", "-c", `echo "bad config [$VAULT_TOKEN]"; exit 3`},
		ready: func(context.Context) error { return os.ErrNotExist },
	}, t.Logf)
	if err == nil || !strings.Contains(err.Error(), "exit status 3") || !strings.Contains(err.Error(), "bad config []") {
		t.Errorf("got %v", err)
	}
}
