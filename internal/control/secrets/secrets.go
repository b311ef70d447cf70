// Package secrets lets callers store and describe their secrets in Vault. Nothing here returns a value.
package secrets

import (
	"context"
	"slices"
	"strings"

	"github.com/yurt-sandbox/yurt/internal/auditlog"
	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/vault"
)

// Service keeps the secrets of tenants, and those of single API keys. It is safe for concurrent use.
type Service struct{ Vault *vault.API }

// PutSecret makes or replaces one of the tenant's secrets, bound to the hosts that it may go to.
func (s *Service) PutSecret(ctx context.Context, c auth.Caller, name string, value vault.Value, binding vault.Binding) (vault.SecretInfo, error) {
	if strings.HasPrefix(name, snapshot.LoginPrefix) {
		return vault.SecretInfo{}, fault.Invalidf("names that start with %s are yurt's own; choose another", snapshot.LoginPrefix)
	}
	return s.Vault.PutSecret(ctx, c.Tenant, name, value, binding)
}

// DescribeSecret returns all but the value of one of the tenant's secrets.
func (s *Service) DescribeSecret(ctx context.Context, c auth.Caller, name string) (vault.SecretInfo, error) {
	if !c.HasSecret(name) {
		return vault.SecretInfo{}, fault.New(fault.Forbidden, "this API key may not use the secret %.100q; `yurt whoami` lists those that it may", name)
	}
	return s.Vault.DescribeSecret(ctx, c.Tenant, name)
}

// ListSecrets returns the tenant's secrets in order of name.
func (s *Service) ListSecrets(ctx context.Context, c auth.Caller) ([]vault.SecretInfo, error) {
	secrets, err := s.Vault.ListSecrets(ctx, c.Tenant)
	return slices.DeleteFunc(secrets, func(secret vault.SecretInfo) bool {
		return strings.HasPrefix(secret.Name, snapshot.LoginPrefix) || !c.HasSecret(secret.Name)
	}), err
}

// DeleteSecret destroys every version of one of the tenant's secrets.
func (s *Service) DeleteSecret(ctx context.Context, c auth.Caller, name string) error {
	return s.Vault.DeleteSecret(ctx, c.Tenant, name)
}

// CreateKeySecret makes a secret that names no host, and so belongs to the caller's key alone.
func (s *Service) CreateKeySecret(ctx context.Context, c auth.Caller, name string, value vault.Value, metadata map[string]string) (vault.KeySecretInfo, error) {
	auditlog.NoteTarget(ctx, name)
	return s.Vault.CreateKeySecret(ctx, c.Owner(), name, value, metadata)
}

// UpdateKeySecret stores a new version of one of the key's secrets.
func (s *Service) UpdateKeySecret(ctx context.Context, c auth.Caller, nameOrID string, value vault.Value, metadata map[string]string) (vault.KeySecretInfo, error) {
	return s.Vault.UpdateKeySecret(ctx, c.Owner(), nameOrID, value, metadata)
}

// DescribeKeySecret returns all but the value of one of the key's secrets.
func (s *Service) DescribeKeySecret(ctx context.Context, c auth.Caller, nameOrID string) (vault.KeySecretInfo, error) {
	return s.Vault.DescribeKeySecret(ctx, c.Owner(), nameOrID)
}

// ListKeySecrets returns the key's secrets in order of name.
func (s *Service) ListKeySecrets(ctx context.Context, c auth.Caller) ([]vault.KeySecretInfo, error) {
	return s.Vault.ListKeySecrets(ctx, c.Owner())
}

// DeleteKeySecret destroys every version of one of the key's secrets.
func (s *Service) DeleteKeySecret(ctx context.Context, c auth.Caller, nameOrID string) error {
	return s.Vault.DeleteKeySecret(ctx, c.Owner(), nameOrID)
}
