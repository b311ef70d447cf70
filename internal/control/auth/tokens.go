package auth

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"sync"
)

// TokenKeys caches each tenant's key for tokens. It is safe for concurrent use.
type TokenKeys struct {
	// Fetch asks Vault.
	Fetch func(ctx context.Context, tenant string) ([]byte, error)

	byTenant sync.Map // to []byte
}

// Known reports whether Of would answer from memory.
func (tk *TokenKeys) Known(tenant string) bool {
	_, known := tk.byTenant.Load(tenant)
	return known
}

// TokenSeparator joins a token's two parts: the sandbox's id, and an HMAC of the purpose and that id. No token is stored.
const TokenSeparator = "_"

func DeriveToken(key []byte, purpose, id string) string {
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte("yurt/v1/" + purpose + "/" + id))
	return id + TokenSeparator + hex.EncodeToString(mac.Sum(nil))
}

// Of returns a tenant's key. It asks Vault once for each tenant, so tokens go on working while Vault is down.
func (tk *TokenKeys) Of(ctx context.Context, tenant string) ([]byte, error) {
	if key, ok := tk.byTenant.Load(tenant); ok {
		return key.([]byte), nil
	}
	key, err := tk.Fetch(ctx, tenant)
	if err == nil {
		tk.byTenant.Store(tenant, key)
	}
	return key, err
}
