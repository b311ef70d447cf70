package service

import (
	"context"
	"slices"
	"strings"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/vault"
)

// PutSecret makes or replaces one of the tenant's secrets, bound to the hosts that it may go to.
func (s *Service) PutSecret(ctx context.Context, c Caller, name string, value vault.Value, binding vault.Binding) (vault.SecretInfo, error) {
	if strings.HasPrefix(name, snapshot.LoginPrefix) {
		return vault.SecretInfo{}, invalid("names that start with %s are yurt's own; choose another", snapshot.LoginPrefix)
	}
	return s.vault.PutSecret(ctx, c.Tenant, name, value, binding)
}

// DescribeSecret returns all but the value of one of the tenant's secrets.
func (s *Service) DescribeSecret(ctx context.Context, c Caller, name string) (vault.SecretInfo, error) {
	if !c.HasSecret(name) {
		return vault.SecretInfo{}, fault.New(fault.Forbidden, "this API key may not use the secret %.100q; `yurt whoami` lists those that it may", name)
	}
	return s.vault.DescribeSecret(ctx, c.Tenant, name)
}

// ListSecrets returns the tenant's secrets in order of name.
func (s *Service) ListSecrets(ctx context.Context, c Caller) ([]vault.SecretInfo, error) {
	secrets, err := s.vault.ListSecrets(ctx, c.Tenant)
	return slices.DeleteFunc(secrets, func(secret vault.SecretInfo) bool {
		return strings.HasPrefix(secret.Name, snapshot.LoginPrefix) || !c.HasSecret(secret.Name)
	}), err
}

// DeleteSecret destroys every version of one of the tenant's secrets.
func (s *Service) DeleteSecret(ctx context.Context, c Caller, name string) error {
	return s.vault.DeleteSecret(ctx, c.Tenant, name)
}

// CreateKeySecret makes a secret that names no host, and so belongs to the caller's key alone.
func (s *Service) CreateKeySecret(ctx context.Context, c Caller, name string, value vault.Value, metadata map[string]string) (vault.KeySecretInfo, error) {
	noteTarget(ctx, name)
	return s.vault.CreateKeySecret(ctx, c.owner(), name, value, metadata)
}

// UpdateKeySecret stores a new version of one of the key's secrets.
func (s *Service) UpdateKeySecret(ctx context.Context, c Caller, nameOrID string, value vault.Value, metadata map[string]string) (vault.KeySecretInfo, error) {
	return s.vault.UpdateKeySecret(ctx, c.owner(), nameOrID, value, metadata)
}

// DescribeKeySecret returns all but the value of one of the key's secrets.
func (s *Service) DescribeKeySecret(ctx context.Context, c Caller, nameOrID string) (vault.KeySecretInfo, error) {
	return s.vault.DescribeKeySecret(ctx, c.owner(), nameOrID)
}

// ListKeySecrets returns the key's secrets in order of name.
func (s *Service) ListKeySecrets(ctx context.Context, c Caller) ([]vault.KeySecretInfo, error) {
	return s.vault.ListKeySecrets(ctx, c.owner())
}

// DeleteKeySecret destroys every version of one of the key's secrets.
func (s *Service) DeleteKeySecret(ctx context.Context, c Caller, nameOrID string) error {
	return s.vault.DeleteKeySecret(ctx, c.owner(), nameOrID)
}

func (c Caller) owner() vault.Owner { return vault.Owner{Tenant: c.Tenant, KeyID: c.KeyID} }
