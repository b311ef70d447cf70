package stack

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	nomad "github.com/hashicorp/nomad/api"
	vault "github.com/hashicorp/vault/api"

	"github.com/yurt-sandbox/yurt/internal/dev"
)

// Part names one process of a stack.
type Part string

// The parts; NomadClient and Plugin are the first node's. `yurt dev` restarts any that dies, and the Nomad client restarts the plugin.
const (
	Vault       Part = "vault"
	NomadServer Part = "nomad-server"
	NomadClient Part = "nomad-client"
	API         Part = "api"
	API2        Part = "api-2"
	Plugin      Part = "plugin"
)

// kind splits a part such as "nomad-client-2" into its kind, and its index among those.
func (p Part) kind() (kind Part, index int) {
	last := strings.LastIndex(string(p), "-")
	if number, err := strconv.Atoi(string(p[last+1:])); err == nil {
		return p[:last], number - 1
	}
	return p, 0
}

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
	if kind, index := part.kind(); kind == Plugin {
		return pluginPID(filepath.Join(s.DataDir, "plugins"+dev.Suffix(index)))
	}
	text, err := os.ReadFile(filepath.Join(s.DataDir, "run", string(part)+".pid"))
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(strings.TrimSpace(string(text)))
}

// pluginPID finds the one process that was started from a node's plugin directory.
func pluginPID(dir string) (int, error) {
	var pids []int
	commands, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range commands {
		command, _ := os.ReadFile(path)
		if bytes.Equal(command, []byte(dir+"/yurt\x00")) {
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
	must(t, syscall.Kill(old, syscall.SIGKILL))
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
	must(t, syscall.Kill(pid, syscall.SIGSTOP))
	resume = func() { _ = syscall.Kill(pid, syscall.SIGCONT) }
	t.Cleanup(resume)
	return resume
}

// Down kills a part, and keeps it down until Up is called or the test ends. It is not for a plugin, which Nomad restarts.
func (s *Stack) Down(t testing.TB, part Part) {
	t.Helper()
	pid := s.PID(t, part)
	must(t, errors.Join(os.WriteFile(s.downFile(part), nil, 0o600), syscall.Kill(pid, syscall.SIGKILL)))
	t.Cleanup(func() { s.Up(t, part) })
	awaitEnd(t, pid)
}

// Up lets a part that is down start again, and waits until it answers.
func (s *Stack) Up(t testing.TB, part Part) {
	t.Helper()
	if os.Remove(s.downFile(part)) == nil && s.Run(t, "yurt", "env", "--data-dir", s.DataDir).Code == 0 {
		Eventually(t, string(part)+" to come back", func() error { return s.answers(part) })
	}
}

func (s *Stack) downFile(part Part) string {
	return filepath.Join(s.DataDir, "run", string(part)+".down")
}

func awaitEnd(t testing.TB, pids ...int) {
	t.Helper()
	Eventually(t, "killed processes to end", func() error {
		for _, pid := range pids {
			if _, err := os.Readlink(fmt.Sprintf("/proc/%d/exe", pid)); err == nil {
				return fmt.Errorf("process %d still runs", pid)
			}
		}
		return nil
	})
}

func (s *Stack) answers(part Part) error {
	kind, index := part.kind()
	switch kind {
	case Vault:
		_, err := s.Vault.Auth().Token().LookupSelf()
		return err
	case API:
		return dial(strings.TrimPrefix(s.Replicas[index], "http://"))
	case NomadServer:
		// A client that has yet to find the server again answers nothing through it.
		var err error
		for _, node := range s.Nodes {
			if err = node.answers(); err == nil {
				break
			}
		}
		return err
	}
	return s.Nodes[index].answers()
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
	must(t, s.Vault.Sys().Seal())
	t.Cleanup(func() { s.Unseal(t) })
}

// Unseal unseals Vault and waits until it serves.
func (s *Stack) Unseal(t testing.TB) {
	t.Helper()
	state, err := dev.LoadState(s.DataDir)
	must(t, err)
	_, err = s.Vault.Sys().Unseal(state.UnsealKey)
	must(t, err)
	Eventually(t, "Vault to serve", func() error { return s.answers(Vault) })
}

// Servers returns the three parts of a kind, Vault or NomadServer, in a stack with Options.HA. The leader is first.
// It waits until all three vote, since only then can one be taken away.
func (s *Stack) Servers(t testing.TB, kind Part) (parts []Part) {
	t.Helper()
	ask, port := func() (string, int, error) { return nomadLeader(s.Nomad) }, func(p dev.ServerPorts) int { return p.NomadRPC }
	if kind == Vault {
		ask, port = func() (string, int, error) { return vaultLeader(s.Vault, s.servers) }, func(p dev.ServerPorts) int { return p.Vault }
	}
	Eventually(t, "a leader of "+string(kind)+", and two that can follow it", func() error {
		addr, spare, err := ask()
		leader := slices.IndexFunc(s.servers, func(p dev.ServerPorts) bool { return strings.HasSuffix(addr, fmt.Sprint(":", port(p))) })
		if leader < 0 || spare == 0 {
			return errors.Join(fmt.Errorf("the leader is %q, and %d servers can be spared", addr, spare), err)
		}
		for i := range s.servers {
			parts = append(parts, kind+Part(dev.Suffix((leader+i)%len(s.servers))))
		}
		return nil
	})
	return parts
}

func nomadLeader(api *nomad.Client) (leader string, spare int, err error) {
	health, _, err := api.Operator().AutopilotServerHealth(nil)
	if err != nil {
		return "", 0, err
	}
	if i := slices.IndexFunc(health.Servers, func(server nomad.ServerHealth) bool { return server.Leader }); i >= 0 {
		leader = health.Servers[i].Address
	}
	return leader, health.FailureTolerance, nil
}

// vaultLeader does not go by Vault's own failure tolerance, which can stay at 0 for minutes after a server's restart.
func vaultLeader(api *vault.Client, servers []dev.ServerPorts) (leader string, spare int, err error) {
	state, err := api.Sys().RaftAutopilotState()
	if err != nil || state == nil {
		return "", 0, err
	}
	for index, server := range servers {
		direct, err := directVault(server, api.Token())
		if err != nil {
			return "", 0, err
		}
		status, err := direct.Sys().Leader()
		if err != nil || (index > 0 && status.LeaderAddress != leader) {
			return "", 0, err
		}
		leader = status.LeaderAddress
	}
	return leader, (len(state.Voters) - 1) / 2, nil
}

// directVault returns a client that bypasses the load balancer.
func directVault(server dev.ServerPorts, token string) (*vault.Client, error) {
	return dev.VaultClient(fmt.Sprint("http://127.0.0.1:", server.Vault), token)
}

// SealLeader seals Vault's leader, which makes it hand over at once. Killing that part unseals it again.
func (s *Stack) SealLeader(t testing.TB) (sealed Part) {
	t.Helper()
	Eventually(t, "Vault's leader to be sealed", func() error {
		sealed = s.Servers(t, Vault)[0]
		_, index := sealed.kind()
		direct, err := directVault(s.servers[index], s.Vault.Token())
		must(t, err)
		return direct.Sys().Seal()
	})
	return sealed
}
