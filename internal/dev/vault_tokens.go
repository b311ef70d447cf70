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

	"github.com/yurt-sandbox/yurt/internal/wait"
	"github.com/yurt-sandbox/yurt/vault"
)

const (
	// adminPolicy is that of the token in `yurt env`.
	adminPolicy = "yurt-dev-admin"
	// tokenPeriod is how long a token lasts once no stack renews it.
	tokenPeriod = 30 * 24 * time.Hour
)

func (s *stack) vaultClient(token string) (*vaultapi.Client, error) {
	client, err := vaultapi.NewClient(&vaultapi.Config{Address: s.vaultAddr()})
	if err == nil {
		client.SetToken(token)
	}
	return client, err
}

func isValid(ctx context.Context, client *vaultapi.Client) bool {
	_, err := client.Auth().Token().LookupSelfWithContext(ctx)
	return err == nil
}

// rootVault has a root token: a new Vault's first, one that a crashed set-up left, or else a new one.
// The state keeps it until it is revoked, so that no crash leaves one that nobody knows of.
func (s *stack) rootVault(ctx context.Context) (*vaultapi.Client, error) {
	root, err := s.vaultClient(s.state.RootToken)
	if err != nil || isValid(ctx, root) {
		return root, err
	}
	root.ClearToken()
	if s.state.RootToken, err = generateRoot(ctx, root.Sys(), s.state.UnsealKey); err != nil {
		return nil, err
	}
	root.SetToken(s.state.RootToken)
	return root, s.state.save()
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

func (s *stack) revokeRoot(ctx context.Context, root *vaultapi.Client) error {
	if err := root.Auth().Token().RevokeSelfWithContext(ctx, ""); err != nil {
		return fmt.Errorf("revoking Vault's root token: %w", err)
	}
	s.state.RootToken = ""
	return s.state.save()
}

// makeVaultTokens makes the user's token, which lasts from run to run, and those of the API and of this process, which do not.
func (s *stack) makeVaultTokens(ctx context.Context, root *vaultapi.Client) error {
	user, err := s.userVault(ctx, root)
	if err != nil {
		return err
	}
	admin, err := vault.NewAdmin(vault.Config{Address: s.vaultAddr()}, root.Token())
	if err != nil {
		return err
	}
	if s.apiVaultToken, err = admin.APIToken(ctx); err != nil {
		return err
	}
	// It issues the certificates of both ends of the link.
	own, err := s.newVaultToken(ctx, root, "yurt-dev", "yurt-api", "yurt-node")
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
		return errors.Join(userErr, ownErr, s.issueLink(ctx, own.Token()))
	}
	s.background(func(ctx context.Context) {
		for wait.For(ctx, time.Hour) == nil {
			if err := renew(ctx); err != nil && ctx.Err() == nil {
				s.say("cannot renew the tokens and certificates from Vault: %v", err)
			}
		}
	})
	return renew(ctx)
}

func (s *stack) userVault(ctx context.Context, root *vaultapi.Client) (*vaultapi.Client, error) {
	var rules strings.Builder
	if err := configs.ExecuteTemplate(&rules, "vault-admin.hcl", nil); err != nil {
		return nil, err
	}
	if err := root.Sys().PutPolicyWithContext(ctx, adminPolicy, rules.String()); err != nil {
		return nil, err
	}
	user, err := s.vaultClient(s.state.AdminToken)
	if err != nil || isValid(ctx, user) {
		return user, err
	}
	if user, err = s.newVaultToken(ctx, root, adminPolicy, adminPolicy); err != nil {
		return nil, err
	}
	s.state.AdminToken = user.Token()
	return user, s.state.save()
}

// newVaultToken makes an orphan, which outlives the root token.
func (s *stack) newVaultToken(ctx context.Context, root *vaultapi.Client, name string, policies ...string) (*vaultapi.Client, error) {
	reply, err := root.Auth().Token().CreateOrphanWithContext(ctx, &vaultapi.TokenCreateRequest{DisplayName: name, Policies: policies, Period: tokenPeriod.String()})
	if err != nil {
		return nil, err
	}
	return s.vaultClient(reply.Auth.ClientToken)
}
