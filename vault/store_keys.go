package vault

import (
	"context"
	"fmt"

	"github.com/hashicorp/vault/api"

	"github.com/yurt-sandbox/yurt/internal/snapshot/bucket"
)

type StoreKeys = bucket.Keys

// storeKeys lies outside yurt/, which the API may write and the gateways read.
func (l layout) storeKeys() entry { return entry{l.kvMount, "yurt-system/store"} }

func (a *API) StoreKeys(ctx context.Context) (StoreKeys, error) { return a.readStoreKeys(ctx, a.vault) }

func (a *Admin) StoreKeys(ctx context.Context) (StoreKeys, error) {
	return a.readStoreKeys(ctx, a.client.Logical())
}

func (l layout) readStoreKeys(ctx context.Context, vault *api.Logical) (StoreKeys, error) {
	at := l.storeKeys()
	reply, err := vault.ReadWithContext(ctx, at.data())
	if err != nil {
		return StoreKeys{}, fmt.Errorf("read the store's credentials from Vault: %w", err)
	}
	var stored struct {
		Data struct {
			ID      string `json:"access_key_id"`
			Secret  string `json:"secret_access_key"`
			Session string `json:"session_token"`
		}
	}
	if decode(reply, &stored) != nil || stored.Data.ID == "" || stored.Data.Secret == "" {
		return StoreKeys{}, fmt.Errorf("Vault has no credentials for the store: run `vault kv put -mount=%s %s access_key_id=... secret_access_key=...`", at.mount, at.key)
	}
	return StoreKeys(stored.Data), nil
}
