//go:build linux

package dev

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"strings"

	nomad "github.com/hashicorp/nomad/api"
)

const tenant = nomad.DefaultNamespace

func (s *stack) nomadAddr() string { return "http://" + loopback(s.state.Ports.Nomad) }

func query(ctx context.Context) *nomad.QueryOptions { return new(nomad.QueryOptions).WithContext(ctx) }
func write(ctx context.Context) *nomad.WriteOptions { return new(nomad.WriteOptions).WithContext(ctx) }

func nomadAgent(program string, dir *dataDir, name string, ready func(context.Context) error) part {
	return part{name: name, argv: []string{program, "agent", "-config", dir.configFile(name)}, ready: ready}
}

func nomadClient(addr, token string) (*nomad.Client, error) {
	return nomad.NewClient(&nomad.Config{Address: addr, SecretID: token})
}

func (s *stack) startNomadServer(ctx context.Context, index int) (stop func(), err error) {
	anyone, err := nomadClient("http://"+loopback(s.state.Ports.servers()[index].Nomad), "")
	if err != nil {
		return nil, err
	}
	ready := func(ctx context.Context) error { return serverReady(ctx, anyone) }
	return supervise(ctx, s.dir, nomadAgent(s.host.nomad, s.dir, partServer+Suffix(index), ready), s.say)
}

// bootstrap succeeds once the server knows the management token, which was chosen and saved beforehand so that no crash can lose it.
func (s *stack) bootstrap(ctx context.Context) error {
	manager, err := nomadClient(s.nomadAddr(), s.state.NomadToken)
	if err != nil {
		return permanentError{err}
	}
	if _, _, err = manager.ACLTokens().Self(query(ctx)); err != nil {
		_, _, err = manager.ACLTokens().BootstrapOpts(s.state.NomadToken, write(ctx))
	}
	return err
}

// serverReady succeeds once the server knows a leader, and can sign identities.
func serverReady(ctx context.Context, client *nomad.Client) error {
	var leader string
	if _, err := client.Raw().Query("/v1/status/leader", &leader, query(ctx)); err != nil || leader == "" {
		return errors.Join(errors.New("it has elected no leader"), err)
	}
	var published struct{ Keys []json.RawMessage }
	if _, err := client.Raw().Query("/.well-known/jwks.json", &published, query(ctx)); err != nil || len(published.Keys) == 0 {
		return errors.Join(errors.New("it has no signing key"), err)
	}
	return nil
}

// moveServer tells Raft the server's new address. Otherwise the server would look for itself at the old one.
func (d *dataDir) moveServer(rpcPort int) error {
	id, err := os.ReadFile(d.path(partServer, "server", "node-id"))
	if errors.Is(err, fs.ErrNotExist) || !exists(d.path(partServer, "server", "raft", "peers.info")) {
		return nil
	} else if err != nil {
		return err
	}
	peers, err := json.Marshal([]map[string]string{{"id": strings.TrimSpace(string(id)), "address": loopback(rpcPort)}})
	if err != nil {
		return err
	}
	return os.WriteFile(d.path(partServer, "server", "raft", "peers.json"), peers, 0o600)
}
