//go:build linux

package dev

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	vaultapi "github.com/hashicorp/vault/api"

	"github.com/yurt-sandbox/yurt/internal/atomicfile"
	"github.com/yurt-sandbox/yurt/vault"
)

// workloadRole is the role of jobs that have a vault block and name no other.
const workloadRole = "nomad-workloads"

// workloadPolicy opens only a corner of the KV engine, far from the secrets that gateways inject.
const workloadPolicy = `path "secret/data/nomad/*" { capabilities = ["read"] }`

func (s *stack) vaultAddr() string { return "http://" + loopback(s.state.Ports.Vault) }

func (s *stack) startVault(ctx context.Context) (stop func(), err error) {
	// A start that died between initializing Vault and saving its key left storage that nothing can open.
	if s.state.UnsealKey == "" {
		if err := os.RemoveAll(s.dir.path(partVault)); err != nil {
			return nil, err
		}
	}
	if s.vault, err = vaultapi.NewClient(&vaultapi.Config{Address: s.vaultAddr()}); err != nil {
		return nil, err
	}
	return supervise(ctx, s.dir, part{
		name:  partVault,
		argv:  []string{s.host.vault, "server", "-config", s.configFile(partVault)},
		ready: s.unseal,
	}, s.say)
}

// unseal takes a Vault that has just started to where it serves.
func (s *stack) unseal(ctx context.Context) error {
	status, err := s.vault.Sys().SealStatusWithContext(ctx)
	if err != nil {
		return err
	}
	if !status.Initialized {
		keys, err := s.vault.Sys().InitWithContext(ctx, &vaultapi.InitRequest{SecretShares: 1, SecretThreshold: 1})
		if err != nil {
			return hopeless{err}
		}
		s.state.UnsealKey, s.state.VaultToken = keys.KeysB64[0], keys.RootToken
		if err := s.state.save(); err != nil {
			return hopeless{err}
		}
	}
	if _, err := s.vault.Sys().UnsealWithContext(ctx, s.state.UnsealKey); err != nil {
		return hopeless{err}
	}
	s.vault.SetToken(s.state.VaultToken)
	_, err = s.vault.Auth().Token().LookupSelfWithContext(ctx)
	return err
}

// setUpVault brings Vault up to date, and keeps the certificates of the link between API and node fresh.
func (s *stack) setUpVault(ctx context.Context) error {
	admin, err := vault.NewAdmin(vault.Config{Address: s.vaultAddr()}, s.state.VaultToken)
	if err != nil {
		return err
	}
	if err := admin.Setup(ctx, vault.SetupOptions{JWKSURL: s.nomadAddr() + "/.well-known/jwks.json"}); err != nil {
		return err
	}
	if err := admin.SetupTenant(ctx, tenant); err != nil {
		return err
	}
	if err := s.setUpWorkloadRole(ctx); err != nil {
		return fmt.Errorf("making the role %s: %w", workloadRole, err)
	}
	if err := s.issueLink(ctx, admin); err != nil {
		return err
	}
	s.background(func(ctx context.Context) {
		for sleep(ctx, time.Hour) == nil {
			if err := s.issueLink(ctx, admin); err != nil && ctx.Err() == nil {
				s.say("cannot renew the certificates of the API and the node: %v", err)
			}
		}
	})

	if s.apiVaultToken, err = admin.APIToken(ctx); err != nil {
		return err
	}
	s.onStop(func(ctx context.Context) error {
		// Vault may be sealed. Nothing renews the token any more, so it expires anyway.
		_ = s.vault.Auth().Token().RevokeTreeWithContext(ctx, s.apiVaultToken)
		return nil
	})
	return nil
}

// setUpWorkloadRole makes a job's vault block work. Once the auth method has a default role, it is the user's to change.
func (s *stack) setUpWorkloadRole(ctx context.Context) error {
	const auth = "auth/jwt-nomad/"
	config, err := s.vault.Logical().ReadWithContext(ctx, auth+"config")
	if err != nil || config.Data["default_role"] != "" {
		return err
	}
	if err := s.vault.Sys().PutPolicyWithContext(ctx, workloadRole, workloadPolicy); err != nil {
		return err
	}
	_, err = s.vault.Logical().WriteWithContext(ctx, auth+"role/"+workloadRole, map[string]any{
		"role_type":       "jwt",
		"user_claim":      "sub",
		"bound_audiences": []string{"vault.io"},
		"token_policies":  []string{workloadRole},
		"token_period":    "30m",
	})
	if err != nil {
		return err
	}
	config.Data["default_role"] = workloadRole
	_, err = s.vault.Logical().WriteWithContext(ctx, auth+"config", config.Data)
	return err
}

func (s *stack) issueLink(ctx context.Context, admin *vault.Admin) error {
	for _, role := range []vault.LinkRole{vault.LinkNode, vault.LinkAPI} {
		issued, err := admin.IssueLink(ctx, role)
		if err != nil {
			return err
		}
		err = errors.Join(
			atomicfile.WriteVolatile(s.dir.path("tls", "ca.pem"), issued.CA, 0o600),
			atomicfile.WriteVolatile(s.dir.path("tls", string(role)+".pem"), issued.Certificate, 0o600),
			atomicfile.WriteVolatile(s.dir.path("tls", string(role)+"-key.pem"), issued.Key, 0o600))
		if err != nil {
			return err
		}
	}
	return nil
}
