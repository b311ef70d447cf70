package vault

import (
	"context"
	"net/http"

	"github.com/hashicorp/vault/api"

	"github.com/yurt-sandbox/yurt/internal/fault"
)

// HeaderSet is one of E2B's header transforms, ready to be sent.
type HeaderSet struct {
	Headers map[string]Value // with their placeholders resolved
	Secrets map[string]Value // what the placeholders stood for, by the secret's name
}

// HeaderSet reads a header set and the secrets that it refers to, if req goes to the set's host.
func (s *Session) HeaderSet(ctx context.Context, id string, req *http.Request) (HeaderSet, error) {
	e, err := s.node.headerSet(s.cfg.Tenant, id)
	if err != nil {
		return HeaderSet{}, err
	}
	data, _, err := s.readEntry(ctx, e, id)
	if err != nil {
		return HeaderSet{}, err
	}
	var stored headerSetData
	if decode(&api.Secret{Data: data}, &stored) != nil || checkName("key id", stored.KeyID) != nil {
		return HeaderSet{}, unusable(id, "it is not a header set")
	}
	if !boundTo([]string{stored.Host}, req.URL) {
		return HeaderSet{}, fault.New(fault.Forbidden, "header set %q is not bound to %s", id, req.URL.Host)
	}

	set := HeaderSet{Headers: map[string]Value{}, Secrets: map[string]Value{}}
	for header, text := range stored.Headers {
		// One pass, so that a value which looks like a placeholder resolves nothing further.
		set.Headers[header] = Value(referencePattern.ReplaceAllStringFunc(text, func(placeholder string) string {
			var value Value
			if err == nil {
				value, err = s.resolve(ctx, stored.KeyID, placeholder, set.Secrets)
			}
			return string(value)
		}))
	}
	if err != nil {
		return HeaderSet{}, err
	}
	return set, nil
}

// resolve returns the secret of that API key which a placeholder names, and adds it to known.
func (s *Session) resolve(ctx context.Context, keyID, placeholder string, known map[string]Value) (Value, error) {
	name, err := referenced(placeholder)
	if err != nil {
		return "", err
	}
	if value, ok := known[name]; ok {
		return value, nil
	}
	data, _, err := s.readEntry(ctx, s.node.keySecrets(s.cfg.Tenant, keyID).child(name), name)
	if err != nil {
		return "", err
	}
	value := Value(textFields(data)["value"])
	if err := checkValue(value); err != nil {
		return "", unusable(name, "%s", err)
	}
	known[name] = value
	return value, nil
}
