//go:build linux

package dev

import (
	"context"
	"crypto/subtle"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"time"

	vaultapi "github.com/hashicorp/vault/api"
)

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
