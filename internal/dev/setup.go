//go:build linux

package dev

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	vaultapi "github.com/hashicorp/vault/api"

	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/control/installation"
	"github.com/yurt-sandbox/yurt/internal/install"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/wait"
	"github.com/yurt-sandbox/yurt/vault"
)

// setUp does what `yurt install` and `yurt tenant create` do, and hands out the tokens of this run.
// Nothing after it uses Nomad's management token, and Vault's root token ends with it.
func (s *stack) setUp(ctx context.Context) (err error) {
	manager, err := nomadClient(s.nomadAddr(), s.state.NomadToken)
	if err != nil {
		return err
	}
	root, err := s.vault.root(ctx)
	if err != nil {
		return fmt.Errorf("making a root token from Vault's unseal key: %w", err)
	}
	defer func() { err = errors.Join(err, s.vault.revokeRoot(context.WithoutCancel(ctx), root)) }()

	// Variables are encrypted, and a server's keyring is ready a moment after the server is.
	if err := retry(ctx, readyTimeout, func(ctx context.Context) error { return s.setUpAPIKey(ctx, manager) }); err != nil {
		return fmt.Errorf("making the API key: %w", err)
	}
	cluster := install.Cluster{Nomad: manager, Vault: vault.Config{Address: s.vault.addr()}, VaultToken: root.Token()}
	settings := install.Settings{JWKSURL: s.nomadAddr() + "/.well-known/jwks.json", Repoint: true, Store: s.store()}
	if err := cluster.Install(ctx, settings); err != nil {
		return err
	}
	if err := s.claimStore(ctx, manager); err != nil {
		return err
	}
	if err := cluster.CreateTenant(ctx, tenant); err != nil {
		return err
	}
	if err := setUpWorkloadRole(ctx, root); err != nil {
		return fmt.Errorf("making the role %s: %w", workloadRole, err)
	}
	if err := s.makeNomadTokens(ctx, manager); err != nil {
		return fmt.Errorf("making Nomad's tokens: %w", err)
	}
	if err := s.makeVaultTokens(ctx, root); err != nil {
		return fmt.Errorf("making Vault's tokens: %w", err)
	}
	return nil
}

func (s *stack) setUpAPIKey(ctx context.Context, manager *nomad.Client) (err error) {
	if ok, err := auth.KeyExists(ctx, manager, tenant, s.state.APIKey); ok || err != nil {
		return err
	}
	if s.state.APIKey, err = auth.CreateKey(ctx, manager, tenant, "yurt dev"); err != nil {
		return err
	}
	return s.state.save()
}

func (s *stack) makeNomadTokens(ctx context.Context, manager *nomad.Client) (err error) {
	if s.apiNomadToken, err = replaceNomadToken(ctx, manager, "the API of yurt dev", install.APIRole); err != nil {
		return err
	}
	if s.ownNomadToken, err = replaceNomadToken(ctx, manager, "yurt dev itself", install.OperatorRole); err != nil {
		return err
	}
	if s.nomad, err = nomadClient(s.nomadAddr(), s.ownNomadToken); err != nil {
		return err
	}
	return retry(ctx, readyTimeout, s.allServersKnowToken)
}

// allServersKnowToken succeeds once no follower lags behind the newest token. One that does would refuse to parse a job with it.
func (s *stack) allServersKnowToken(ctx context.Context) error {
	for _, server := range s.state.Ports.servers() {
		client, err := nomadClient("http://"+loopback(server.Nomad), s.ownNomadToken)
		if err != nil {
			return permanentError{err}
		}
		q := query(ctx)
		q.AllowStale = true // or the leader would answer
		if _, _, err := client.ACLTokens().Self(q); err != nil {
			return err
		}
	}
	return nil
}

// replaceNomadToken makes a token with a role, in place of the last run's.
func replaceNomadToken(ctx context.Context, manager *nomad.Client, name, role string) (string, error) {
	tokens, _, err := manager.ACLTokens().List(query(ctx))
	if err != nil {
		return "", err
	}
	for _, old := range tokens {
		if old.Name != name {
			continue
		}
		if _, err := manager.ACLTokens().Delete(old.AccessorID, write(ctx)); err != nil {
			return "", err
		}
	}
	token, _, err := manager.ACLTokens().Create(&nomad.ACLToken{Name: name, Type: "client", Roles: []*nomad.ACLTokenRoleLink{{Name: role}}}, write(ctx))
	if err != nil {
		return "", err
	}
	return token.SecretID, nil
}

// makeVaultTokens makes the user's token, which lasts from run to run, and those of the API and of this process, which do not.
func (s *stack) makeVaultTokens(ctx context.Context, root *vaultapi.Client) error {
	user, err := s.vault.user(ctx, root)
	if err != nil {
		return err
	}
	admin, err := vault.NewAdmin(vault.Config{Address: s.vault.addr()}, root.Token())
	if err != nil {
		return err
	}
	if s.apiVaultToken, err = admin.APIToken(ctx); err != nil {
		return err
	}
	// This process needs the policies of both ends of the link, since it issues their certificates.
	own, err := s.vault.newToken(ctx, root, "yurt-dev", "yurt-api", "yurt-node")
	if err != nil {
		return err
	}
	s.onStop(func(ctx context.Context) error {
		// Vault may be sealed. Nothing renews the tokens any more, so they expire anyway.
		for _, token := range []string{s.apiVaultToken, own.Token()} {
			_ = user.Auth().Token().RevokeTreeWithContext(ctx, token)
		}
		return nil
	})

	renew := func(ctx context.Context) error {
		_, userErr := user.Auth().Token().RenewSelfWithContext(ctx, 0)
		_, ownErr := own.Auth().Token().RenewSelfWithContext(ctx, 0)
		return errors.Join(userErr, ownErr, s.vault.issueLink(ctx, own.Token()))
	}
	running, stop := context.WithCancel(context.WithoutCancel(ctx))
	var renewing sync.WaitGroup
	renewing.Go(func() {
		wait.Every(running, time.Hour, func() {
			if err := renew(running); err != nil && running.Err() == nil {
				s.say("cannot renew the tokens and certificates from Vault: %v", err)
			}
		})
	})
	s.finally(func() { stop(); renewing.Wait() })
	return renew(ctx)
}

// claimStore refuses another installation's store here, since the API would say so only in its log.
func (s *stack) claimStore(ctx context.Context, manager *nomad.Client) error {
	store, err := snapshot.Open(ctx, s.store())
	if err != nil {
		return err
	}
	own := installation.Installation{Nomad: manager, Namespace: install.DefaultNamespace, Store: store}
	// The default store lies beside this Nomad's data, so one from an earlier release needs no other proof.
	if owner, err := store.Installation(ctx); s.Store == "" && owner == "" && err == nil {
		id, err := own.ID(ctx)
		if err != nil {
			return err
		}
		return store.SetInstallation(ctx, id)
	}
	if err := own.CheckOwner(ctx); err != nil {
		return fmt.Errorf("--store %s: %w", s.store(), err)
	}
	return nil
}
