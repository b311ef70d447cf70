//go:build linux

package dev

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	nomad "github.com/hashicorp/nomad/api"
)

const tenant = nomad.DefaultNamespace

func (s *stack) nomadAddr() string { return "http://" + loopback(s.state.Ports.Nomad) }

func query(ctx context.Context) *nomad.QueryOptions { return new(nomad.QueryOptions).WithContext(ctx) }
func write(ctx context.Context) *nomad.WriteOptions { return new(nomad.WriteOptions).WithContext(ctx) }

func (s *stack) nomadAgent(name string, ready func(context.Context) error) part {
	return part{name: name, argv: []string{s.host.nomad, "agent", "-config", s.configFile(name)}, ready: ready}
}

func nomadClient(addr, token string) (*nomad.Client, error) {
	return nomad.NewClient(&nomad.Config{Address: addr, SecretID: token})
}

func (s *stack) startNomadServer(ctx context.Context, index int) (stop func(), err error) {
	anyone, err := nomadClient("http://"+loopback(s.state.Ports.servers()[index].Nomad), "")
	if err != nil {
		return nil, err
	}
	return supervise(ctx, s.dir, s.nomadAgent(partServer+suffix(index), func(ctx context.Context) error { return serverReady(ctx, anyone) }), s.say)
}

// bootstrap succeeds once the server knows the management token, which was chosen and saved beforehand so that no crash can lose it.
func (s *stack) bootstrap(ctx context.Context) error {
	manager, err := nomadClient(s.nomadAddr(), s.state.NomadToken)
	if err != nil {
		return hopeless{err}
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

func newUUID() string {
	b := make([]byte, 16)
	rand.Read(b)
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
}

// moveServer tells Raft the server's new address. Left alone, it would look for itself at the old one.
func (s *stack) moveServer() error {
	id, err := os.ReadFile(s.dir.path(partServer, "server", "node-id"))
	if errors.Is(err, fs.ErrNotExist) || !exists(s.dir.path(partServer, "server", "raft", "peers.info")) {
		return nil
	} else if err != nil {
		return err
	}
	peers, err := json.Marshal([]map[string]string{{"id": strings.TrimSpace(string(id)), "address": loopback(s.state.Ports.NomadRPC)}})
	if err != nil {
		return err
	}
	return os.WriteFile(s.dir.path(partServer, "server", "raft", "peers.json"), peers, 0o600)
}
