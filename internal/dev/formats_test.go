//go:build linux

package dev

import (
	"path/filepath"
	"testing"

	"github.com/yurt-sandbox/yurt/internal/golden"
)

func TestFormats(t *testing.T) {
	api, node := apiPorts{API: 5, APIMetrics: 6}, nodePorts{ClientHTTP: 7, Node: 8, NodeMetrics: 9}
	want := State{
		Version: stateVersion, UnsealKey: "unseal", RootToken: "root", AdminToken: "admin", NomadToken: "nomad", APIKey: "key",
		Ports: ports{Vault: 1, Nomad: 2, NomadRPC: 3, NomadSerf: 4, apiPorts: api, nodePorts: node, MoreAPIs: []apiPorts{api}, MoreNodes: []nodePorts{node}},
	}
	ha := want
	ha.Ports.Servers = []ServerPorts{{Vault: 10, VaultCluster: 11, Nomad: 12, NomadRPC: 13, NomadSerf: 14}}
	golden.Written(t, golden.Files{"state.json": want})
	golden.Complete(t, golden.Files{
		"state-ha.json":     ha,
		"announcement.json": announcement{Version: announcementVersion, DataDir: "/data", Vars: map[string]string{"NAME": "value"}},
	})
	dir := golden.Dir(t, "state.json", "state.json")
	want.path = filepath.Join(dir, "state.json")
	got, err := LoadState(dir)
	golden.Equal(t, got, err, &want)
}
