//go:build linux

package dev

import (
	"context"
	"errors"
	"os"

	vaultapi "github.com/hashicorp/vault/api"

	"github.com/yurt-sandbox/yurt/internal/atomicfile"
	"github.com/yurt-sandbox/yurt/vault"
)

// workloadRole is the role of jobs that have a vault block and name no other.
const workloadRole = "nomad-workloads"

// workloadPolicy opens only a corner of the KV engine, far from the secrets that gateways inject.
const workloadPolicy = `path "secret/data/nomad/*" { capabilities = ["read"] }`

func (s *stack) vaultAddr() string { return "http://" + loopback(s.state.Ports.Vault) }

func (s *stack) startVault(ctx context.Context, index int) (stop func(), err error) {
	name := partVault + suffix(index)
	// A start that died between initializing Vault and saving its key left storage that nothing can open.
	if s.state.UnsealKey == "" {
		if err := os.RemoveAll(s.dir.path(name)); err != nil {
			return nil, err
		}
	}
	client, err := vaultapi.NewClient(&vaultapi.Config{Address: "http://" + loopback(s.state.Ports.servers()[index].Vault)})
	if err = errors.Join(err, os.MkdirAll(s.dir.path(name), 0o700)); err != nil {
		return nil, err
	}
	client.ClearToken()
	return supervise(ctx, s.dir, part{
		name:  name,
		argv:  []string{s.host.vault, "server", "-config", s.configFile(name)},
		ready: func(ctx context.Context) error { return s.unseal(ctx, client.Sys(), index == 0) },
	}, s.say)
}

// unseal takes a Vault that has just started to where it serves. The first is initialized, and the others join it.
func (s *stack) unseal(ctx context.Context, sys *vaultapi.Sys, first bool) error {
	status, err := sys.SealStatusWithContext(ctx)
	if err != nil {
		return err
	}
	if !status.Initialized && !first {
		return errors.New("it has not joined the first Vault")
	}
	if !status.Initialized {
		keys, err := sys.InitWithContext(ctx, &vaultapi.InitRequest{SecretShares: 1, SecretThreshold: 1})
		if err != nil {
			return hopeless{err}
		}
		s.state.UnsealKey, s.state.RootToken = keys.KeysB64[0], keys.RootToken
		if err := s.state.save(); err != nil {
			return hopeless{err}
		}
	}
	if _, err := sys.UnsealWithContext(ctx, s.state.UnsealKey); err != nil {
		if s.HA {
			return err // A Vault that is joining refuses the key for a moment.
		}
		return hopeless{err}
	}
	if s.HA {
		leader, err := sys.LeaderWithContext(ctx)
		if err == nil && leader.LeaderAddress == "" {
			return errors.New("it knows of no leader")
		}
		return err
	}
	health, err := sys.HealthWithContext(ctx)
	if err == nil && (health.Sealed || health.Standby) {
		return errors.New("it is not yet active")
	}
	return err
}

// setUpWorkloadRole makes a job's vault block work. Once the auth method has a default role, it is the user's to change.
func setUpWorkloadRole(ctx context.Context, root *vaultapi.Client) error {
	const auth = "auth/jwt-nomad/"
	config, err := root.Logical().ReadWithContext(ctx, auth+"config")
	if err != nil || config.Data["default_role"] != "" {
		return err
	}
	if err := root.Sys().PutPolicyWithContext(ctx, workloadRole, workloadPolicy); err != nil {
		return err
	}
	_, err = root.Logical().WriteWithContext(ctx, auth+"role/"+workloadRole, map[string]any{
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
	_, err = root.Logical().WriteWithContext(ctx, auth+"config", config.Data)
	return err
}

func (s *stack) issueLink(ctx context.Context, token string) error {
	admin, err := vault.NewAdmin(vault.Config{Address: s.vaultAddr()}, token)
	if err != nil {
		return err
	}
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
