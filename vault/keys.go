package vault

import (
	"context"
	"encoding/base64"
	"errors"
	"net/http"
	"time"

	"github.com/hashicorp/vault/api"
	"golang.org/x/sync/semaphore"

	"github.com/yurt-sandbox/yurt/internal/fault"
)

// The workload identity that a job declares for its snapshots.
const (
	KeysIdentityName     = "yurt_snapshots"
	KeysIdentityAudience = "yurt-snapshots"
)

// locationMaxAge is how long a key that works is used without asking whether the tenant has another.
const locationMaxAge = time.Minute

var errNoKeysIdentity = fault.New(fault.Invalid, "snapshots need a workload identity: give the task "+
	"an identity block with name = %q, aud = [%q], file = true and a ttl", KeysIdentityName, KeysIdentityAudience)

// Keys is one allocation's use of its tenant's Transit key, and is a snapshot.Wrapper. An error has the code
// fault.KeyRevoked if the key that wraps the data refused a new and valid token, and fault.Invalid if the job has no
// identity or its namespace cannot be a tenant. All else is an outage, fault.Unavailable. It is safe for concurrent use.
type Keys struct {
	node            *Node
	tenant, jwtFile string

	// busy guards the rest. A waiter can give up, unlike on a mutex.
	busy     *semaphore.Weighted
	logins   map[authRole]keysToken // nil once closed
	location keyLocation
	located  time.Time
}

type keysToken struct {
	vault *api.Logical
	// stored is set unless it is a batch token, which cannot be revoked.
	stored bool
}

// Keys makes no call to Vault. jwtFile is read at each login, since Nomad rewrites it.
func (n *Node) Keys(tenant, jwtFile string) *Keys {
	return &Keys{node: n, tenant: tenant, jwtFile: jwtFile, busy: semaphore.NewWeighted(1), logins: map[authRole]keysToken{}}
}

// Wrap encrypts a data key under the newest version of the tenant's key.
func (k *Keys) Wrap(ctx context.Context, dataKey []byte) (wrapped string, err error) {
	err = k.exclusively(ctx, func(ctx context.Context) error {
		if err := k.relocate(ctx); err != nil {
			return err
		}
		wrapped, err = k.encrypt(ctx, k.location, dataKey)
		return err
	})
	return wrapped, err
}

// Unwrap asks Vault every time, so it also tells whether the key is revoked. It returns the name of the key that opened
// wrapped. by is that name from an earlier call, if there was one, and then only that key's refusal is a revocation.
func (k *Keys) Unwrap(ctx context.Context, wrapped, by string) (dataKey []byte, openedBy string, err error) {
	err = k.exclusively(ctx, func(ctx context.Context) error {
		if time.Since(k.located) < locationMaxAge {
			openedBy = k.location.name()
			if dataKey, err = k.decrypt(ctx, k.location, wrapped); err == nil || ctx.Err() != nil {
				return err
			}
		}
		if err := k.relocate(ctx); err != nil {
			return err
		}
		openedBy = k.location.name()
		if dataKey, err = k.decrypt(ctx, k.location, wrapped); fault.CodeOf(err) == fault.KeyRevoked && by != openedBy {
			dataKey, openedBy, err = k.decryptWithPrevious(ctx, wrapped, err)
		}
		if fault.CodeOf(err) == fault.KeyRevoked && by != "" && by != openedBy {
			return fault.New(fault.Unavailable, "the data of tenant %q is under the key %.300q, which its settings in Vault no longer name: "+
				"restore %s/yurt-keys/%[1]s/current or previous", k.tenant, by, k.node.kvMount)
		}
		return err
	})
	return dataKey, openedBy, err
}

// Close forgets the tokens, and revokes those that Vault keeps. Later calls fail.
func (k *Keys) Close(ctx context.Context) error {
	if err := k.busy.Acquire(ctx, 1); err != nil {
		return err
	}
	defer k.busy.Release(1)
	var err error
	for auth := range k.logins {
		err = errors.Join(err, k.logout(ctx, auth))
	}
	k.logins = nil
	return outage(err, "end the login for the tenant's key")
}

func (k *Keys) exclusively(ctx context.Context, work func(context.Context) error) error {
	if err := checkTenant(k.tenant); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, nodeTimeout)
	defer cancel()
	if err := k.busy.Acquire(ctx, 1); err != nil {
		return outage(err, "use the tenant's key")
	}
	defer k.busy.Release(1)
	if k.logins == nil {
		return errClosed
	}
	return work(ctx)
}

func (k *Keys) relocate(ctx context.Context) error {
	location, err := k.locate(ctx, currentKey)
	if err == nil {
		k.location, k.located = location, time.Now()
	}
	return err
}

// decryptWithPrevious serves a tenant that has changed keys and not yet rewrapped. Nothing starts unless the
// new key works too. That key wraps no data yet, so its refusal is an outage.
func (k *Keys) decryptWithPrevious(ctx context.Context, wrapped string, refusal error) (dataKey []byte, keyName string, _ error) {
	previous, err := k.locate(ctx, previousKey)
	if err != nil {
		return nil, "", err
	}
	if previous == k.location {
		return nil, previous.name(), refusal
	}
	if dataKey, err = k.decrypt(ctx, previous, wrapped); err != nil {
		return nil, previous.name(), err
	}
	probe, err := k.encrypt(ctx, k.location, []byte("probe"))
	if err == nil {
		_, err = k.decrypt(ctx, k.location, probe)
	}
	if fault.CodeOf(err) == fault.KeyRevoked {
		err = fault.New(fault.Unavailable, "Vault refuses the new key of tenant %q, %s: make the key and its policy, or name the old one again", k.tenant, k.location.name())
	}
	if err != nil {
		return nil, "", err
	}
	return dataKey, previous.name(), nil
}

func (k *Keys) encrypt(ctx context.Context, at keyLocation, clear []byte) (string, error) {
	return k.transit(ctx, at, "encrypt", object{"plaintext": base64.StdEncoding.EncodeToString(clear)}, "ciphertext")
}

func (k *Keys) decrypt(ctx context.Context, at keyLocation, wrapped string) ([]byte, error) {
	encoded, err := k.transit(ctx, at, "decrypt", object{"ciphertext": wrapped}, "plaintext")
	if err != nil {
		return nil, err
	}
	clear, err := base64.StdEncoding.DecodeString(encoded)
	return clear, outage(err, "use the tenant's key")
}

// transit returns one field of the reply.
func (k *Keys) transit(ctx context.Context, at keyLocation, operation string, request object, field string) (string, error) {
	reply, err := k.call(ctx, at.authRole, func(vault *api.Logical) (*api.Secret, error) {
		return vault.WriteWithContext(ctx, at.mount+"/"+operation+"/"+at.key, request)
	})
	if isRefusal(err) {
		return "", fault.Wrap(err, fault.KeyRevoked, "the key of tenant %q is revoked: Vault refuses to %s with it. Restoring access to the key restores the data", k.tenant, operation)
	}
	if err == nil && reply != nil {
		if value, _ := reply.Data[field].(string); value != "" {
			return value, nil
		}
	}
	if err == nil {
		err = errors.New("the reply has no " + field)
	}
	return "", outage(err, "use the tenant's key")
}

// isRefusal leaves out a refused login, which has been given its code already.
func isRefusal(err error) bool {
	return fault.CodeOf(err) == fault.Internal && hasStatus(err, http.StatusBadRequest, http.StatusForbidden)
}

// call gives a refusal only if it was made to a new token, since an expired one is refused in the same words.
func (k *Keys) call(ctx context.Context, auth authRole, request func(*api.Logical) (*api.Secret, error)) (*api.Secret, error) {
	if login, ok := k.logins[auth]; ok {
		if reply, err := request(login.vault); !isRefusal(err) {
			return reply, err
		}
		_ = k.logout(ctx, auth) // at worst it expires
	}
	login, err := k.login(ctx, auth)
	if err != nil {
		return nil, outage(err, "log in for the tenant's key")
	}
	k.logins[auth] = login
	return firstUse(ctx, login.vault, request)
}

func (k *Keys) login(ctx context.Context, auth authRole) (keysToken, error) {
	jwt, err := readIdentity(k.jwtFile, errNoKeysIdentity)
	if err != nil {
		return keysToken{}, err
	}
	client, err := k.node.clientFor(auth)
	if err != nil {
		return keysToken{}, err
	}
	reply, err := loginJWT(ctx, client, auth.jwtMount, auth.role, jwt)
	if isRefusal(err) {
		return keysToken{}, identityRefused(err, fault.Unavailable, auth.role, KeysIdentityAudience)
	} else if err != nil {
		return keysToken{}, err
	}
	return keysToken{vault: as(client, reply.Auth.ClientToken), stored: reply.Auth.Accessor != ""}, nil
}

func (k *Keys) logout(ctx context.Context, auth authRole) error {
	login := k.logins[auth]
	delete(k.logins, auth)
	if !login.stored {
		return nil
	}
	return revoke(ctx, login.vault)
}

// outage is failure, for calls whose every failure is an outage.
func outage(err error, action string) error {
	if isRefusal(err) {
		return fault.Wrap(err, fault.Unavailable, "cannot %s: Vault refused; set the tenant up again", action)
	}
	return failure(err, "%s", action)
}
