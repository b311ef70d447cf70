package vault

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
)

// Owner is one API key of a tenant.
type Owner struct{ Tenant, KeyID string }

// KeySecretInfo describes one of E2B's secrets. Those name no host, so each belongs to the API key
// that made it, and only that key's header sets can use it.
type KeySecretInfo struct {
	ID, Name         string
	Version          int
	Metadata         map[string]string // never nil
	Created, Updated time.Time
}

const (
	keySecretIDPrefix = "sec_"
	// userFieldPrefix sets a caller's metadata apart from yurt's own.
	userFieldPrefix = "user."
	// Vault takes 64 fields, with names of 128 bytes.
	maxUserFields, maxUserFieldName = 63, 128 - len(userFieldPrefix)
)

var keySecretPattern = regexp.MustCompile(`^[a-z0-9_-]{1,128}$`)

func (o Owner) check() error { return cmp.Or(checkTenant(o.Tenant), checkName("key id", o.KeyID)) }

func (o Owner) secretID(name string) string {
	sum := sha256.Sum256([]byte(o.Tenant + "/" + o.KeyID + "/" + name))
	return keySecretIDPrefix + hex.EncodeToString(sum[:12])
}

// keySecretName returns a name in its normal form.
func keySecretName(name string) (string, error) {
	lower := strings.ToLower(name)
	if !keySecretPattern.MatchString(lower) || lower[0] == '-' || strings.HasPrefix(lower, keySecretIDPrefix) {
		return "", fault.New(fault.Invalid, "%q is not a valid secret name: use up to 128 letters, digits, '_' and '-', and start with neither '-' nor %q", name, keySecretIDPrefix)
	}
	return lower, nil
}

func (o Owner) secretInfo(name string, info *entryInfo) KeySecretInfo {
	metadata := map[string]string{}
	for field, value := range info.Custom {
		if key, ok := strings.CutPrefix(field, userFieldPrefix); ok {
			metadata[key] = value
		}
	}
	return KeySecretInfo{o.secretID(name), name, info.Version, metadata, info.Created, info.Updated}
}

// CreateKeySecret returns a Conflict fault if the key has a secret of that name.
func (a *API) CreateKeySecret(ctx context.Context, owner Owner, name string, value Value, metadata map[string]string) (KeySecretInfo, error) {
	name, badName := keySecretName(name)
	if err := cmp.Or(owner.check(), badName); err != nil {
		return KeySecretInfo{}, err
	}
	info, err := a.putKeySecret(ctx, owner, name, 0, value, metadata)
	if errors.Is(err, errRaced) {
		err = fault.New(fault.Conflict, "secret %q exists already", name)
	}
	return info, err
}

// UpdateKeySecret stores a new version. Nil metadata keeps what the secret has.
func (a *API) UpdateKeySecret(ctx context.Context, owner Owner, nameOrID string, value Value, metadata map[string]string) (KeySecretInfo, error) {
	current, err := a.DescribeKeySecret(ctx, owner, nameOrID)
	if err != nil {
		return KeySecretInfo{}, err
	}
	return a.putKeySecret(ctx, owner, current.Name, current.Version, value, metadata)
}

func (a *API) putKeySecret(ctx context.Context, owner Owner, name string, after int, value Value, metadata map[string]string) (KeySecretInfo, error) {
	if err := checkValue(value); err != nil {
		return KeySecretInfo{}, err
	}
	custom := map[string]string{formatField: formatVersion}
	for key, text := range metadata {
		if len(metadata) > maxUserFields || len(key) > maxUserFieldName || text == "" || len(text) > maxFieldBytes || hasControl(key+text) {
			return KeySecretInfo{}, fault.New(fault.Invalid, "a secret's metadata takes %d printable pairs, with keys of up to %d bytes and values of 1 to %d", maxUserFields, maxUserFieldName, maxFieldBytes)
		}
		custom[userFieldPrefix+key] = text
	}
	e := a.keySecrets(owner.Tenant, owner.KeyID).child(name)
	err := a.putData(ctx, e, after, object{"value": string(value), formatField: formatVersion})
	if err == nil && metadata != nil {
		err = a.putMetadata(ctx, e, custom)
	}
	if err != nil {
		return KeySecretInfo{}, apiFailure(err, "store secret %q", name)
	}
	return a.DescribeKeySecret(ctx, owner, name)
}

// DescribeKeySecret returns a NotFound fault if the key has no such secret.
func (a *API) DescribeKeySecret(ctx context.Context, owner Owner, nameOrID string) (KeySecretInfo, error) {
	if err := owner.check(); err != nil {
		return KeySecretInfo{}, err
	}
	folder := a.keySecrets(owner.Tenant, owner.KeyID)
	name := nameOrID
	if strings.HasPrefix(nameOrID, keySecretIDPrefix) {
		names, err := a.names(ctx, folder)
		if err != nil {
			return KeySecretInfo{}, apiFailure(err, "look up secret %q", nameOrID)
		}
		if i := slices.IndexFunc(names, func(name string) bool { return owner.secretID(name) == nameOrID }); i >= 0 {
			name = names[i]
		}
	}
	name, err := keySecretName(name)
	if err != nil {
		return KeySecretInfo{}, noSecret(nameOrID)
	}
	info, err := a.stat(ctx, folder.child(name))
	if err != nil {
		return KeySecretInfo{}, apiFailure(err, "look up secret %q", nameOrID)
	}
	if info == nil {
		return KeySecretInfo{}, noSecret(nameOrID)
	}
	return owner.secretInfo(name, info), nil
}

// ListKeySecrets returns a key's secrets in order of name.
func (a *API) ListKeySecrets(ctx context.Context, owner Owner) ([]KeySecretInfo, error) {
	if err := owner.check(); err != nil {
		return nil, err
	}
	var secrets []KeySecretInfo
	err := a.each(ctx, a.keySecrets(owner.Tenant, owner.KeyID), func(name string, info *entryInfo) {
		secrets = append(secrets, owner.secretInfo(name, info))
	})
	return secrets, apiFailure(err, "list secrets")
}

// DeleteKeySecret destroys every version. It returns a NotFound fault if there is none.
func (a *API) DeleteKeySecret(ctx context.Context, owner Owner, nameOrID string) error {
	info, err := a.DescribeKeySecret(ctx, owner, nameOrID)
	if err != nil {
		return err
	}
	return apiFailure(a.remove(ctx, a.keySecrets(owner.Tenant, owner.KeyID).child(info.Name)), "delete secret %q", info.Name)
}
