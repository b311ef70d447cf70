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

	"github.com/yurt-sandbox/yurt/internal/catalog"
	"github.com/yurt-sandbox/yurt/jobs"
)

const (
	tenant    = nomad.DefaultNamespace
	apiPolicy = "yurt-api"
)

func (s *stack) nomadAddr() string { return "http://" + loopback(s.state.Ports.Nomad) }

func query(ctx context.Context) *nomad.QueryOptions { return new(nomad.QueryOptions).WithContext(ctx) }
func write(ctx context.Context) *nomad.WriteOptions { return new(nomad.WriteOptions).WithContext(ctx) }

func (s *stack) nomadAgent(name string, ready func(context.Context) error) part {
	return part{name: name, argv: []string{s.host.nomad, "agent", "-config", s.configFile(name)}, ready: ready}
}

func (s *stack) startServer(ctx context.Context) (stop func(), err error) {
	if s.nomad, err = nomad.NewClient(&nomad.Config{Address: s.nomadAddr(), SecretID: s.state.NomadToken}); err != nil {
		return nil, err
	}
	return supervise(ctx, s.dir, s.nomadAgent(partServer, s.bootstrap), s.say)
}

// bootstrap succeeds once the server leads, knows the management token, and can sign identities.
// The token was chosen and saved beforehand, so no crash can lose it.
func (s *stack) bootstrap(ctx context.Context) error {
	var leader string
	if _, err := s.nomad.Raw().Query("/v1/status/leader", &leader, query(ctx)); err != nil || leader == "" {
		return errors.Join(errors.New("it has elected no leader"), err)
	}
	if _, _, err := s.nomad.ACLTokens().Self(query(ctx)); err != nil {
		if _, _, err := s.nomad.ACLTokens().BootstrapOpts(s.state.NomadToken, write(ctx)); err != nil {
			return err
		}
	}
	var published struct{ Keys []json.RawMessage }
	if _, err := s.nomad.Raw().Query("/.well-known/jwks.json", &published, query(ctx)); err != nil || len(published.Keys) == 0 {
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

// setUpNomad gives the API a new token that can do only what the API does, and makes the user's API key.
func (s *stack) setUpNomad(ctx context.Context) error {
	// Any namespace that the user makes here may become a tenant.
	rules := strings.ReplaceAll(jobs.APIPolicy, `namespace "`+tenant+`"`, `namespace "*"`)
	if _, err := s.nomad.ACLPolicies().Upsert(&nomad.ACLPolicy{Name: apiPolicy, Rules: rules}, write(ctx)); err != nil {
		return err
	}
	const tokenName = "the API of yurt dev"
	tokens, _, err := s.nomad.ACLTokens().List(query(ctx))
	if err != nil {
		return err
	}
	for _, old := range tokens {
		if old.Name != tokenName {
			continue
		}
		if _, err := s.nomad.ACLTokens().Delete(old.AccessorID, write(ctx)); err != nil {
			return err
		}
	}
	token, _, err := s.nomad.ACLTokens().Create(&nomad.ACLToken{Name: tokenName, Type: "client", Policies: []string{apiPolicy}}, write(ctx))
	if err != nil {
		return err
	}
	s.apiNomadToken = token.SecretID

	// Variables are encrypted, and a server's keyring is ready a moment after the server is.
	return retry(ctx, readyTimeout, func(ctx context.Context) error {
		if ok, err := catalog.KeyExists(ctx, s.nomad, tenant, s.state.APIKey); ok || err != nil {
			return err
		}
		if s.state.APIKey, err = catalog.CreateKey(ctx, s.nomad, tenant, "yurt dev"); err != nil {
			return err
		}
		return s.state.save()
	})
}
