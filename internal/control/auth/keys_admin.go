package auth

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/control/nomadvar"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/hexid"
	"github.com/yurt-sandbox/yurt/internal/sorted"
	"github.com/yurt-sandbox/yurt/internal/wait"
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

const revocationRetry = 10 * time.Second

// revocations copies the revocations of API keys from Nomad to the store, where a restore of Nomad does not undo them.
// Every replica does so, since there are moments when none is the leader.
type revocations struct {
	more wait.Bell

	mu      sync.Mutex
	pending map[nomadvar.Path]string // the place of a key's Variable, to the key's id
}

// observe is told of each change to the cached keys.
func (v *revocations) observe(old, now nomadvar.Row[Key]) {
	if old.Value != nil && now.Index == 0 {
		v.mu.Lock()
		defer v.mu.Unlock()
		v.pending[nomadvar.Path{Namespace: old.Tenant, Name: KeysPrefix + old.Name}] = old.Value.ID
		v.more.Ring()
	}
}

// CopyRevocations writes each revocation to the store, until ctx ends.
func (ks *Keys) CopyRevocations(ctx context.Context) {
	v := &ks.revoked
	for ctx.Err() == nil {
		rung := v.more.Next()
		if err := v.store(ctx, ks); err != nil && ctx.Err() == nil {
			ks.log.Warn("a revocation of an API key is not yet noted in the store", "error", err)
			_ = wait.For(ctx, revocationRetry)
			continue
		}
		_ = wait.Until(ctx, rung)
	}
}

func (v *revocations) store(ctx context.Context, ks *Keys) (failure error) {
	v.mu.Lock()
	pending := maps.Clone(v.pending)
	v.mu.Unlock()
	for at, id := range sorted.MapFunc(pending, func(a, b nomadvar.Path) int { return cmp.Compare(a.String(), b.String()) }) {
		ctx, cancel := context.WithTimeout(ctx, nomadcall.Timeout)
		// A key also drops out of a list when the API loses the right to see it. A read is refused then.
		index, err := nomadvar.Load(ctx, ks.nomad, at, new(Key))
		if err == nil && index == 0 && ks.store != nil {
			err = ks.store.Repository(at.Namespace).MarkRevoked(ctx, id)
		}
		if cancel(); err == nil || nomadcall.Status(err) == http.StatusForbidden {
			v.mu.Lock()
			delete(v.pending, at)
			v.mu.Unlock()
		} else {
			failure = err
		}
	}
	return failure
}
