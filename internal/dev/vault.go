//go:build linux

package dev

import (
	"context"
	"crypto/subtle"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	vaultapi "github.com/hashicorp/vault/api"

	"github.com/yurt-sandbox/yurt/internal/atomicfile"
	"github.com/yurt-sandbox/yurt/vault"
)

// workloadRole is the role of jobs that have a vault block and name no other.
const workloadRole = "nomad-workloads"

// workloadPolicy opens only a corner of the KV engine, far from the secrets that gateways inject.
const workloadPolicy = `path "secret/data/nomad/*" { capabilities = ["read"] }`

// vaultCluster is a stack's Vault: one server, or three behind a load balancer. Its keys are kept in state.
type vaultCluster struct {
	program string
	ha      bool
	dir     *dataDir
	state   *State
	say     func(string, ...any)
}

func (v *vaultCluster) addr() string { return "http://" + loopback(v.state.Ports.Vault) }

func (v *vaultCluster) start(ctx context.Context, index int) (stop func(), err error) {
	name := partVault + Suffix(index)
	// A start that died between initializing Vault and saving its key left storage that nothing can open.
	if v.state.UnsealKey == "" {
		if err := os.RemoveAll(v.dir.path(name)); err != nil {
			return nil, err
		}
	}
	client, err := VaultClient("http://"+loopback(v.state.Ports.servers()[index].Vault), "")
	if err = errors.Join(err, os.MkdirAll(v.dir.path(name), 0o700)); err != nil {
		return nil, err
	}
	return supervise(ctx, v.dir, part{
		name:  name,
		argv:  []string{v.program, "server", "-config", v.dir.configFile(name)},
		ready: func(ctx context.Context) error { return v.unseal(ctx, client.Sys(), index == 0) },
	}, v.say)
}

// unseal takes a Vault that has just started to where it serves. The first is initialized, and the others join it.
func (v *vaultCluster) unseal(ctx context.Context, sys *vaultapi.Sys, first bool) error {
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
			return permanentError{err}
		}
		v.state.UnsealKey, v.state.RootToken = keys.KeysB64[0], keys.RootToken
		if err := v.state.save(); err != nil {
			return permanentError{err}
		}
	}
	if _, err := sys.UnsealWithContext(ctx, v.state.UnsealKey); err != nil {
		if v.ha {
			return err // A Vault that is joining refuses the key for a moment.
		}
		return permanentError{err}
	}
	if v.ha {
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

// issueLink writes new certificates for both ends of the link between the API and the nodes.
func (v *vaultCluster) issueLink(ctx context.Context, token string) error {
	admin, err := vault.NewAdmin(vault.Config{Address: v.addr()}, token)
	if err != nil {
		return err
	}
	for _, role := range []vault.LinkRole{vault.LinkNode, vault.LinkAPI} {
		issued, err := admin.IssueLink(ctx, role)
		if err != nil {
			return err
		}
		err = errors.Join(
			atomicfile.WriteVolatile(v.dir.path("tls", "ca.pem"), issued.CA, 0o600),
			atomicfile.WriteVolatile(v.dir.path("tls", string(role)+".pem"), issued.Certificate, 0o600),
			atomicfile.WriteVolatile(v.dir.path("tls", string(role)+"-key.pem"), issued.Key, 0o600))
		if err != nil {
			return err
		}
	}
	return nil
}

const (
	// adminPolicy is that of the token in `yurt env`.
	adminPolicy = "yurt-dev-admin"
	// tokenPeriod is how long a token lasts once no stack renews it.
	tokenPeriod = 30 * 24 * time.Hour
)

// VaultClient returns a client with that token, whatever VAULT_TOKEN is.
func VaultClient(addr, token string) (*vaultapi.Client, error) {
	client, err := vaultapi.NewClient(&vaultapi.Config{Address: addr})
	if err == nil {
		client.SetToken(token)
	}
	return client, err
}

func isValid(ctx context.Context, client *vaultapi.Client) bool {
	_, err := client.Auth().Token().LookupSelfWithContext(ctx)
	return err == nil
}

// root returns a client with a root token: a new Vault's first, one that a crashed set-up left, or else a new one.
// The state keeps it until it is revoked, so that no crash leaves one that nobody knows of.
func (v *vaultCluster) root(ctx context.Context) (*vaultapi.Client, error) {
	root, err := VaultClient(v.addr(), v.state.RootToken)
	if err != nil || isValid(ctx, root) {
		return root, err
	}
	root.ClearToken()
	if v.state.RootToken, err = generateRoot(ctx, root.Sys(), v.state.UnsealKey); err != nil {
		return nil, err
	}
	root.SetToken(v.state.RootToken)
	return root, v.state.save()
}

func generateRoot(ctx context.Context, sys *vaultapi.Sys, unsealKey string) (string, error) {
	if err := sys.GenerateRootCancelWithContext(ctx); err != nil {
		return "", err
	}
	attempt, err := sys.GenerateRootInitWithContext(ctx, "", "")
	if err != nil {
		return "", err
	}
	done, err := sys.GenerateRootUpdateWithContext(ctx, unsealKey, attempt.Nonce)
	if err != nil {
		return "", err
	}
	token, err := base64.RawStdEncoding.DecodeString(done.EncodedToken)
	if err != nil || len(token) != len(attempt.OTP) {
		return "", errors.New("Vault's answer holds no token")
	}
	subtle.XORBytes(token, token, []byte(attempt.OTP))
	return string(token), nil
}

func (v *vaultCluster) revokeRoot(ctx context.Context, root *vaultapi.Client) error {
	if err := root.Auth().Token().RevokeSelfWithContext(ctx, ""); err != nil {
		return fmt.Errorf("revoking Vault's root token: %w", err)
	}
	v.state.RootToken = ""
	return v.state.save()
}

// user returns a client with the token of `yurt env`, and makes that token if it has expired.
func (v *vaultCluster) user(ctx context.Context, root *vaultapi.Client) (*vaultapi.Client, error) {
	var rules strings.Builder
	if err := configs.ExecuteTemplate(&rules, "vault-admin.hcl", nil); err != nil {
		return nil, err
	}
	if err := root.Sys().PutPolicyWithContext(ctx, adminPolicy, rules.String()); err != nil {
		return nil, err
	}
	user, err := VaultClient(v.addr(), v.state.AdminToken)
	if err != nil || isValid(ctx, user) {
		return user, err
	}
	if user, err = v.newToken(ctx, root, adminPolicy, adminPolicy); err != nil {
		return nil, err
	}
	v.state.AdminToken = user.Token()
	return user, v.state.save()
}

// newToken makes an orphan token, which outlives the root token.
func (v *vaultCluster) newToken(ctx context.Context, root *vaultapi.Client, name string, policies ...string) (*vaultapi.Client, error) {
	reply, err := root.Auth().Token().CreateOrphanWithContext(ctx, &vaultapi.TokenCreateRequest{DisplayName: name, Policies: policies, Period: tokenPeriod.String()})
	if err != nil {
		return nil, err
	}
	return VaultClient(v.addr(), reply.Auth.ClientToken)
}
