package auth

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/control/nomadvar"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/hexid"
	"github.com/yurt-sandbox/yurt/internal/sorted"
)

const maxKeyNameBytes = 128

// IssueKey stores a new API key with the name, rights and expiry of key. It returns the key itself, for the only time.
func IssueKey(ctx context.Context, client *nomad.Client, tenant string, key Key) (secret string, _ Key, _ error) {
	if len(key.Name) > maxKeyNameBytes {
		return "", Key{}, fault.New(fault.Invalid, "a key's name has at most %d bytes", maxKeyNameBytes)
	}
	if err := key.Granted().Validate(); err != nil {
		return "", Key{}, err
	}
	secret = "e2b_" + hexid.Random(20)
	key.ID, key.CreatedAt = hexid.Random(8), time.Now().UTC()
	name := hexid.Digest(secret)
	if key.Restricted() || !key.Granted().Has(Admin) || !key.ExpiresAt.IsZero() {
		name += restrictedSuffix
	}
	if _, err := nomadvar.Save(ctx, client, nomadvar.Path{Namespace: tenant, Name: KeysPrefix + name}, 0, key); err != nil {
		return "", Key{}, err
	}
	return secret, key, nil
}

// CreateKey makes an API key with all rights in a tenant and returns it, for the only time.
func CreateKey(ctx context.Context, client *nomad.Client, tenant, name string) (string, error) {
	secret, _, err := IssueKey(ctx, client, tenant, Key{Name: name})
	return secret, err
}

func KeyExists(ctx context.Context, client *nomad.Client, tenant, secret string) (bool, error) {
	for _, name := range NamesOf(secret) {
		if index, err := nomadvar.Load(ctx, client, nomadvar.Path{Namespace: tenant, Name: KeysPrefix + name}, new(Key)); index != 0 || err != nil {
			return index != 0, err
		}
	}
	return false, nil
}

// ListKeys returns a tenant's keys, oldest first, with those that have expired.
func ListKeys(ctx context.Context, client *nomad.Client, tenant string) ([]Key, error) {
	byPath, err := StoredKeys(ctx, client, tenant)
	keys := sorted.Values(byPath)
	slices.SortFunc(keys, func(a, b Key) int { return cmp.Or(a.CreatedAt.Compare(b.CreatedAt), cmp.Compare(a.ID, b.ID)) })
	return keys, err
}

// RevokeKey deletes a key. Every replica refuses it within moments.
func RevokeKey(ctx context.Context, client *nomad.Client, tenant, secret string) error {
	for _, name := range NamesOf(secret) {
		if _, err := client.Variables().Delete(KeysPrefix+name, nomadcall.Write(ctx, tenant)); err != nil {
			return nomadcall.Failure(err, "delete a key")
		}
	}
	return nil
}

// RevokeKeyByID deletes a key. Every replica refuses it within moments.
func RevokeKeyByID(ctx context.Context, client *nomad.Client, tenant, id string) error {
	byPath, err := StoredKeys(ctx, client, tenant)
	for path, key := range byPath { // a Variable that cannot be read must not keep another key alive
		if key.ID == id {
			_, err := client.Variables().Delete(path, nomadcall.Write(ctx, tenant))
			return nomadcall.Failure(err, "delete a key")
		}
	}
	return cmp.Or(err, fault.New(fault.NotFound, "tenant %q has no key with the id %.16q; `yurt key list` shows the ids", tenant, id))
}

// StoredKeys returns the keys that can be read, by their paths, and an error for the others.
func StoredKeys(ctx context.Context, client *nomad.Client, tenant string) (map[string]Key, error) {
	// Probe with a read, which Nomad refuses: a list would silently leave out what the token may not see.
	if _, err := nomadvar.Load(ctx, client, nomadvar.Path{Namespace: tenant, Name: KeysPrefix + "none"}, new(Key)); err != nil {
		return nil, err
	}
	variables, _, err := client.Variables().PrefixList(KeysPrefix, nomadcall.Query(ctx, tenant))
	if err != nil {
		return nil, nomadcall.Failure(err, "list keys")
	}
	keys := map[string]Key{}
	var failures []error
	for _, v := range variables {
		var key Key
		if index, err := nomadvar.Load(ctx, client, nomadvar.Path{Namespace: tenant, Name: v.Path}, &key); err != nil {
			failures = append(failures, err)
		} else if index != 0 {
			keys[v.Path] = key
		}
	}
	return keys, errors.Join(failures...)
}

// CheckTenant fails unless the tenant's namespace exists. Nomad would store a Variable in one that does not.
func CheckTenant(ctx context.Context, client *nomad.Client, tenant string) error {
	_, _, err := client.Namespaces().Info(tenant, nomadcall.Query(ctx, ""))
	if nomadcall.Status(err) == http.StatusNotFound {
		return fault.New(fault.NotFound, "there is no tenant %.128q; make it with `yurt tenant create`", tenant)
	}
	return nomadcall.Failure(err, "read namespace "+tenant)
}

// AsOperator rewords a failure of Nomad for someone who called it with a token of their own.
func AsOperator(err error, tenant string) error {
	if nomadcall.Status(err) == http.StatusForbidden {
		return fmt.Errorf("Nomad refused NOMAD_TOKEN; it needs to list, read, write and destroy the Variables yurt/keys/* and yurt/limits/* in namespace %q", tenant)
	}
	return err
}
