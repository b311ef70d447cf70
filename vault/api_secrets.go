package vault

import (
	"cmp"
	"context"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
)

// formatField marks what yurt wrote, and versions its form. Entries written by hand lack it.
const (
	formatField   = "yurt_format"
	formatVersion = "1"
)

// SecretInfo is all that the API can learn of a secret.
type SecretInfo struct {
	Name string
	// Binding is the one in the entry's metadata. One that is only in its data cannot be seen.
	Binding
	Version          int
	Created, Updated time.Time
	// External marks a secret that was made in Vault. Only Vault can change or delete it.
	External bool
}

func secretInfo(name string, info *entryInfo) SecretInfo {
	return SecretInfo{
		Name:     name,
		Binding:  bindingOf(info.Custom),
		Version:  info.Version,
		Created:  info.Created,
		Updated:  info.Updated,
		External: info.Custom[formatField] == "",
	}
}

// PutSecret makes or replaces a secret. A binding is never changed without a value, so nobody can
// widen one for a value that they do not hold.
//
// The binding is written twice. In the data it is one atomic write with the value, and it holds
// for that version whatever the metadata says. In the metadata it is there to be listed, and to
// hold for a later version that is only a value, as `vault kv put` leaves it.
func (a *API) PutSecret(ctx context.Context, tenant, name string, value Value, binding Binding) (SecretInfo, error) {
	e, badName := a.secret(tenant, name)
	if err := cmp.Or(badName, binding.Validate(), checkValue(value)); err != nil {
		return SecretInfo{}, err
	}
	a.writes.Lock()
	defer a.writes.Unlock()
	info, err := a.putSecret(ctx, e, name, value, bindingOf(binding.fields()))
	if err != nil {
		return SecretInfo{}, apiFailure(err, "store secret %q", name)
	}
	return secretInfo(name, info), nil
}

func (a *API) putSecret(ctx context.Context, e entry, name string, value Value, binding Binding) (*entryInfo, error) {
	before, err := a.statOwn(ctx, e, name)
	if err != nil {
		return nil, err
	}
	version := 0
	if before != nil {
		version = before.Version
	}
	data, metadata := binding.fields(), binding.fields()
	data["value"], data[formatField], metadata[formatField] = string(value), formatVersion, formatVersion

	// A caller that hangs up must not leave the pair half written.
	ctx = context.WithoutCancel(ctx)
	if err := a.putData(ctx, e, version, data); err != nil {
		return nil, err
	}
	if err := a.putMetadata(ctx, e, metadata); err != nil {
		return nil, err
	}
	after, err := a.stat(ctx, e)
	if err != nil {
		return nil, err
	}
	if after == nil {
		return nil, errRaced
	}
	if after.Version != version+1 {
		// Another replica wrote in between, and these hosts may have replaced its own in the
		// metadata. Take them back, or its next rotation in Vault would go to them.
		if err := a.putMetadata(ctx, e, map[string]string{formatField: formatVersion}); err != nil {
			return nil, err
		}
		return nil, errRaced
	}
	return after, nil
}

// statOwn is stat that refuses a secret made in Vault. Were a key's holder to rebind that one, its
// owner's next rotation would go to the holder's hosts.
func (a *API) statOwn(ctx context.Context, e entry, name string) (*entryInfo, error) {
	info, err := a.stat(ctx, e)
	if err != nil || info == nil || info.Custom[formatField] != "" {
		return info, err
	}
	if own, err := a.halfWritten(ctx, e, info); own || err != nil {
		return info, err
	}
	return nil, fault.New(fault.Forbidden, "secret %q was made in Vault, so it can be changed only there", name)
}

// halfWritten recognizes what a first put leaves if it fails between its writes: yurt's data, and nothing else.
func (a *API) halfWritten(ctx context.Context, e entry, info *entryInfo) (bool, error) {
	if info.Version != 1 || len(info.Custom) > 0 {
		return false, nil
	}
	reply, err := a.vault.ReadWithContext(ctx, e.subkeys())
	if err != nil || reply == nil {
		return false, err
	}
	fields, _ := reply.Data["subkeys"].(object)
	_, marked := fields[formatField]
	return marked, nil
}

// DescribeSecret returns a NotFound fault if there is no such secret.
func (a *API) DescribeSecret(ctx context.Context, tenant, name string) (SecretInfo, error) {
	e, err := a.secret(tenant, name)
	if err != nil {
		return SecretInfo{}, err
	}
	info, err := a.stat(ctx, e)
	if err != nil {
		return SecretInfo{}, apiFailure(err, "look up secret %q", name)
	}
	if info == nil {
		return SecretInfo{}, noSecret(name)
	}
	return secretInfo(name, info), nil
}

// ListSecrets returns a tenant's secrets in order of name.
func (a *API) ListSecrets(ctx context.Context, tenant string) ([]SecretInfo, error) {
	if err := checkTenant(tenant); err != nil {
		return nil, err
	}
	var secrets []SecretInfo
	err := a.each(ctx, a.secrets(tenant), func(name string, info *entryInfo) {
		secrets = append(secrets, secretInfo(name, info))
	})
	return secrets, apiFailure(err, "list secrets")
}

// DeleteSecret destroys every version of a secret. It returns a NotFound fault if there is none.
func (a *API) DeleteSecret(ctx context.Context, tenant, name string) error {
	e, err := a.secret(tenant, name)
	if err != nil {
		return err
	}
	a.writes.Lock()
	defer a.writes.Unlock()
	info, err := a.statOwn(ctx, e, name)
	if err != nil {
		return apiFailure(err, "delete secret %q", name)
	}
	if info == nil {
		return noSecret(name)
	}
	return apiFailure(a.remove(ctx, e), "delete secret %q", name)
}

func noSecret(name string) error {
	return fault.New(fault.NotFound, "secret %q does not exist", name)
}
