package vault

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/vault/api"

	"github.com/yurt-sandbox/yurt/internal/fault"
)

// offerMaxAge is how long a session goes by an offer that it has read. The value that an offer
// points at is read on every request; this spares each a second read.
const offerMaxAge = 10 * time.Second

// Secret is a secret as a node read it. Its value is given out only for a request that its owner
// allows.
type Secret struct {
	name    string
	session *Session
	// bindings are those of the entry's data and of its metadata, where they name hosts. A request
	// must satisfy all, and the first says how the value is sent.
	bindings []Binding
	data     map[string]Value
}

// Credential is a value and the way to send it.
type Credential struct {
	Binding
	Value        Value
	SessionToken Value // of temporary AWS credentials
}

type knownOffer struct {
	secret *Secret
	read   time.Time
}

// Secret reads a secret of the tenant, with one call to Vault.
func (s *Session) Secret(ctx context.Context, name string) (*Secret, error) {
	if known, ok := s.offers.Load(name); ok && time.Since(known.(knownOffer).read) < offerMaxAge {
		return known.(knownOffer).secret, nil
	}
	e, err := s.node.secret(s.cfg.Tenant, name)
	if err != nil {
		return nil, err
	}
	data, metadata, err := s.readEntry(ctx, e, name)
	if err != nil {
		return nil, err
	}
	secret := &Secret{name: name, session: s, data: map[string]Value{}}
	fields := textFields(data)
	for field, text := range fields {
		secret.data[field] = Value(text)
	}
	for _, place := range []map[string]string{fields, textFields(metadata)} {
		binding := bindingOf(place)
		if len(binding.Hosts) > 0 {
			secret.bindings = append(secret.bindings, binding)
			continue
		}
		// Limits or a scheme that stand apart from the hosts would be passed over in silence.
		for _, field := range []string{"methods", "paths", "scheme"} {
			if place[field] != "" {
				return nil, unusable(name, "its %s must stand beside its hosts, in the data or in the metadata", field)
			}
		}
	}
	if len(secret.bindings) == 0 {
		return nil, fault.New(fault.Forbidden, "secret %q is bound to no host: put it with --host, or give it the field hosts in Vault", name)
	}
	if fields["source"] != "" {
		s.offers.Store(name, knownOffer{secret, time.Now()})
	}
	return secret, nil
}

// readEntry returns the data and the custom metadata of a KV entry, which come in one reply.
func (s *Session) readEntry(ctx context.Context, e entry, name string) (data, metadata object, err error) {
	var reply *api.Secret
	err = s.do(ctx, func(ctx context.Context, t *token) (err error) {
		reply, err = t.vault.ReadWithContext(ctx, e.data())
		return err
	})
	if err != nil {
		return nil, nil, failure(err, "read secret %q", name)
	}
	data, metadata, _ = unwrapKV2(reply)
	if data == nil { // deleted versions have metadata alone
		return nil, nil, noSecret(name)
	}
	if format, ok := data[formatField]; ok && format != formatVersion {
		return nil, nil, unusable(name, "a newer yurt wrote it")
	}
	return data, metadata, nil
}

func unwrapKV2(reply *api.Secret) (data, custom object, ok bool) {
	if reply == nil {
		return nil, nil, false
	}
	metadata, ok := reply.Data["metadata"].(object)
	data, _ = reply.Data["data"].(object)
	custom, _ = metadata["custom_metadata"].(object)
	return data, custom, ok && len(reply.Data) == 2
}

// textFields keeps the fields that are text, numbers, or lists of text, which it joins by commas.
func textFields(data object) map[string]string {
	fields := map[string]string{}
	for name, value := range data {
		switch value := value.(type) {
		case string:
			fields[name] = value
		case json.Number:
			fields[name] = value.String()
		case []any:
			items := make([]string, len(value))
			for i, item := range value {
				items[i], _ = item.(string)
			}
			fields[name] = strings.Join(items, ",")
		}
	}
	return fields
}

func unusable(name, format string, args ...any) error {
	return fault.New(fault.Invalid, "secret %q cannot be used: "+format, append([]any{name}, args...)...)
}

// CheckHost says why no request to a host, or to a pattern of hosts, could carry the secret.
func (s *Secret) CheckHost(host string) error {
	for _, b := range s.bindings {
		if !mayBeBoundTo(b.Hosts, host) {
			return fault.New(fault.Forbidden, "secret %q is not bound to %s, only to %s", s.name, host, strings.Join(b.Hosts, ", "))
		}
	}
	return nil
}

// CheckRequest returns a Forbidden fault that names the limit, if the owner does not allow req.
func (s *Secret) CheckRequest(req *http.Request) error {
	for _, b := range s.bindings {
		if err := b.check(s.name, req); err != nil {
			return err
		}
	}
	return nil
}

// For returns the credential to send with req, if the owner allows that. For an offered path it
// reads the path, or uses the lease that it took there.
func (s *Secret) For(ctx context.Context, req *http.Request) (Credential, error) {
	if err := s.CheckRequest(req); err != nil {
		return Credential{}, err
	}
	c := Credential{Binding: s.bindings[0], Value: s.data["value"], SessionToken: s.data["session_token"]}
	if c.Username == "" && settings[c.Scheme]["username"] {
		c.Username = string(s.data["username"]) // rotated with the value, under a binding in the metadata
	}
	if s.data["source"] != "" {
		if err := s.fillFromSource(ctx, &c); err != nil {
			return Credential{}, err
		}
	}
	// `vault kv put value=-` keeps the line end that echo adds.
	c.Value = Value(strings.TrimRight(string(c.Value), "\r\n"))
	if c.Scheme != SchemeBasic && c.Param == "" { // only these can carry spaces at a value's ends
		c.Value = Value(strings.TrimSpace(string(c.Value)))
	}
	if err := cmp.Or(c.validateScheme(), checkValue(c.Value)); err != nil {
		return Credential{}, unusable(s.name, "%s", err)
	}
	return c, nil
}

// fillFromSource takes the value from the path that an offer names. Only an entry's data can name
// one, and the API writes no such field, so an API key cannot aim a secret at another path.
func (s *Secret) fillFromSource(ctx context.Context, c *Credential) error {
	source := string(s.data["source"])
	if path.Clean("/"+source) != "/"+source || strings.HasPrefix(source, "auth/") {
		return unusable(s.name, "its source is not the path of a secret, such as database/creds/reader")
	}
	reply, err := s.session.readOrLease(ctx, source)
	if hasStatus(err, http.StatusForbidden) {
		return fault.Wrap(err, fault.Forbidden, "cannot read the source of secret %q: the Vault policy %s does not allow it", s.name, offersPolicy(s.session.cfg.Tenant))
	}
	if err != nil {
		return failure(err, "read the source of secret %q", s.name)
	}
	data, _, versioned := unwrapKV2(reply)
	if reply != nil && !versioned {
		data = reply.Data
	}
	if data == nil {
		return fault.New(fault.NotFound, "the source of secret %q does not exist", s.name)
	}

	fields := textFields(data)
	// pick returns the field that the offer names, or else the first of the usual ones.
	pick := func(setting string, usual ...string) string {
		if named := s.data[setting]; named != "" {
			return fields[string(named)]
		}
		if i := slices.IndexFunc(usual, func(name string) bool { return fields[name] != "" }); i >= 0 {
			return fields[usual[i]]
		}
		return ""
	}
	if c.Value = Value(pick("value_field", "value", "password", "token", "secret_key")); c.Value == "" {
		return unusable(s.name, "its source has no field with the value: name one in value_field")
	}
	if c.Username == "" && settings[c.Scheme]["username"] {
		c.Username = pick("username_field", "username", "access_key")
	}
	c.SessionToken = Value(cmp.Or(fields["session_token"], fields["security_token"]))
	return nil
}
