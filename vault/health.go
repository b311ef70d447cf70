package vault

import (
	"context"
	"errors"
	"fmt"
)

// Health returns Vault's version, or why it cannot serve, with the fix. It needs no token.
func (a *Admin) Health(ctx context.Context) (string, error) {
	status, err := a.client.WithNamespace("").Sys().SealStatusWithContext(ctx)
	switch {
	case err != nil:
		return "", fmt.Errorf("%w; start Vault, or correct VAULT_ADDR and VAULT_CACERT", err)
	case !status.Initialized:
		return "", errors.New("Vault is not initialized; run `vault operator init`")
	case status.Sealed:
		return "", errors.New("Vault is sealed, so nothing can be created or resumed; run `vault operator unseal`")
	}
	return status.Version, nil
}
