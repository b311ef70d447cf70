package stack

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"
	vault "github.com/hashicorp/vault/api"

	"github.com/yurt-sandbox/yurt/internal/dev"
)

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
