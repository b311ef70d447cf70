package vault

import (
	"context"
	"encoding/base64"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/vault/api"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

// API is what yurt's API does in Vault. Its errors carry fault codes.
type API struct {
	vault *api.Logical
	layout
	writes sync.Mutex // a secret takes two writes; see PutSecret

	identity *apiIdentity // nil if it was given a token
}

// NewAPI takes a token with the policy yurt-api. It makes no call to Vault.
func NewAPI(cfg Config, token string) (*API, error) {
	client, layout, err := cfg.connect()
	if err != nil {
		return nil, err
	}
	return &API{vault: as(client, token), layout: layout}, nil
}

// KeepAlive renews the token until ctx ends. It returns at once if the token needs no renewal.
func (a *API) KeepAlive(ctx context.Context, log *slog.Logger) {
	if a.identity != nil {
		a.identity.keepAlive(ctx, log)
		return
	}
	for {
		pause := time.Minute
		reply, err := a.vault.WriteWithContext(ctx, "auth/token/renew-self", nil)
		switch {
		case ctx.Err() != nil || mentions(err, "not renewable"):
			return
		case err != nil:
			log.Warn("cannot renew the API's Vault token", "error", err)
		case reply != nil && reply.Auth != nil:
			pause = max(time.Duration(reply.Auth.LeaseDuration)*time.Second/3, time.Second)
		}
		if wait.For(ctx, pause) != nil {
			return
		}
	}
}

// TokenKey returns the 32 bytes from which the access tokens of a tenant's sandboxes are derived.
// Every replica gets the same, also after the Transit key is rotated, so it may be kept in memory.
func (a *API) TokenKey(ctx context.Context, tenant string) ([]byte, error) {
	if err := checkTenant(tenant); err != nil {
		return nil, err
	}
	reply, err := a.vault.WriteWithContext(ctx, transitMount+"/hmac/"+tokenKey(tenant), object{
		"input":       base64.StdEncoding.EncodeToString([]byte("yurt sandbox tokens v1")),
		"algorithm":   "sha2-256",
		"key_version": 1,
	})
	if hasStatus(err, http.StatusBadRequest) {
		return nil, fault.Wrap(err, fault.Unavailable, "tenant %q has no usable token key in Vault: set the tenant up", tenant)
	}
	if err != nil {
		return nil, apiFailure(err, "get the token key")
	}
	var mac struct{ HMAC string }
	if err := decode(reply, &mac); err != nil {
		return nil, fmt.Errorf("get the token key: %w", err)
	}
	return base64.StdEncoding.DecodeString(strings.TrimPrefix(mac.HMAC, "vault:v1:"))
}

// apiFailure is failure for the API's own token: when Vault refuses it, the caller is not to blame.
func apiFailure(err error, format string, args ...any) error {
	if hasStatus(err, http.StatusForbidden) {
		return fault.Wrap(err, fault.Unavailable, "cannot %s: Vault refused the API's token", fmt.Sprintf(format, args...))
	}
	return failure(err, format, args...)
}

// entryInfo is a KV entry's metadata.
type entryInfo struct {
	Version int               `json:"current_version"`
	Created time.Time         `json:"created_time"`
	Updated time.Time         `json:"updated_time"`
	Custom  map[string]string `json:"custom_metadata"`
}

// stat returns nil if there is no such entry.
func (a *API) stat(ctx context.Context, e entry) (*entryInfo, error) {
	reply, err := a.vault.ReadWithContext(ctx, e.metadata())
	if err != nil || reply == nil {
		return nil, err
	}
	var info entryInfo
	return &info, decode(reply, &info)
}

// names lists the entries of a folder, in order.
func (a *API) names(ctx context.Context, folder entry) ([]string, error) {
	names, err := listKeys(ctx, a.vault, folder.metadata())
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(names, func(name string) bool { return !namePattern.MatchString(name) }), nil
}

// each visits the entries of a folder, in order of name.
func (a *API) each(ctx context.Context, folder entry, visit func(name string, info *entryInfo)) error {
	names, err := a.names(ctx, folder)
	if err != nil {
		return err
	}
	for _, name := range names {
		info, err := a.stat(ctx, folder.child(name))
		if err != nil {
			return err
		}
		if info != nil {
			visit(name, info)
		}
	}
	return nil
}

// putData writes the version after that one; 0 makes a new entry.
func (a *API) putData(ctx context.Context, e entry, after int, data any) error {
	_, err := a.vault.WriteWithContext(ctx, e.data(), object{"data": data, "options": object{"cas": after}})
	if mentions(err, "check-and-set") {
		return errRaced
	}
	return err
}

var errRaced = fault.New(fault.Conflict, "somebody else wrote this secret at the same time: try again")

func (a *API) putMetadata(ctx context.Context, e entry, custom map[string]string) error {
	_, err := a.vault.WriteWithContext(ctx, e.metadata(), object{"custom_metadata": custom})
	return err
}

// remove destroys an entry with all its versions.
func (a *API) remove(ctx context.Context, e entry) error {
	_, err := a.vault.DeleteWithContext(ctx, e.metadata())
	return err
}
