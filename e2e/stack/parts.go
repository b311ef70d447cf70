package stack

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

// Part names one process of a stack.
type Part string

// The parts. `yurt dev` restarts any that dies, and the Nomad client restarts the plugin.
const (
	Vault       Part = "vault"
	NomadServer Part = "nomad-server"
	NomadClient Part = "nomad-client"
	API         Part = "api"
	Plugin      Part = "plugin"
)

// PID returns the process id of a part, once it runs.
func (s *Stack) PID(t testing.TB, part Part) (pid int) {
	t.Helper()
	Eventually(t, string(part)+" to run", func() (err error) {
		pid, err = s.pid(part)
		return err
	})
	return pid
}

func (s *Stack) pid(part Part) (int, error) {
	if part == Plugin {
		return s.pluginPID()
	}
	text, err := os.ReadFile(filepath.Join(s.DataDir, "run", string(part)+".pid"))
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(strings.TrimSpace(string(text)))
}

// pluginPID finds the one process that was started from the stack's plugin directory.
func (s *Stack) pluginPID() (int, error) {
	var pids []int
	commands, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range commands {
		command, _ := os.ReadFile(path)
		if bytes.Equal(command, []byte(filepath.Join(s.DataDir, "plugins", "yurt")+"\x00")) {
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(path)))
			pids = append(pids, pid)
		}
	}
	if len(pids) != 1 {
		return 0, fmt.Errorf("%d plugin processes", len(pids))
	}
	return pids[0], nil
}

// Kill sends a part SIGKILL, and waits until it answers again. A Nomad client
// finds its old plugin; a killed plugin may still be recovering its tasks.
func (s *Stack) Kill(t testing.TB, part Part) {
	t.Helper()
	old := s.PID(t, part)
	if err := syscall.Kill(old, syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	Eventually(t, string(part)+" to come back", func() error {
		if pid, err := s.pid(part); err != nil || pid == old {
			return errors.Join(errors.New("it has not been started again"), err)
		}
		return s.answers(part)
	})
}

// Suspend stops a part with SIGSTOP, so that it is down and not restarted, until resume is called or the test ends.
func (s *Stack) Suspend(t testing.TB, part Part) (resume func()) {
	t.Helper()
	pid := s.PID(t, part)
	if err := syscall.Kill(pid, syscall.SIGSTOP); err != nil {
		t.Fatal(err)
	}
	resume = func() { _ = syscall.Kill(pid, syscall.SIGCONT) }
	t.Cleanup(resume)
	return resume
}

func (s *Stack) answers(part Part) error {
	switch part {
	case Vault:
		_, err := s.Vault.Auth().Token().LookupSelf()
		return err
	case API:
		return dial(strings.TrimPrefix(s.Addr, "http://"))
	}
	nodes, _, err := s.Nomad.Nodes().List(nil)
	if err != nil || len(nodes) == 0 || nodes[0].Drivers["yurt"] == nil {
		return errors.Join(errors.New("no node has the driver"), err)
	}
	if _, err := s.Nomad.Nodes().Stats(nodes[0].ID, nil); err != nil {
		return err
	}
	return dial(nodes[0].Drivers["yurt"].Attributes["driver.yurt.endpoint"])
}

func dial(addr string) error {
	conn, err := net.Dial("tcp", addr)
	if err != nil {
		return err
	}
	return conn.Close()
}

// Seal seals Vault until Unseal is called or the test ends.
func (s *Stack) Seal(t testing.TB) {
	t.Helper()
	if err := s.Vault.Sys().Seal(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { s.Unseal(t) })
}

// Unseal unseals Vault and waits until it serves.
func (s *Stack) Unseal(t testing.TB) {
	t.Helper()
	var state struct {
		UnsealKey string `json:"vault_unseal_key"`
	}
	text, err := os.ReadFile(filepath.Join(s.DataDir, "state.json"))
	if err = errors.Join(err, json.Unmarshal(text, &state)); err != nil {
		t.Fatal(err)
	}
	if _, err := s.Vault.Sys().Unseal(state.UnsealKey); err != nil {
		t.Fatal(err)
	}
	Eventually(t, "Vault to serve", func() error { return s.answers(Vault) })
}
