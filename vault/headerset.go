package vault

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/vault/api"

	"github.com/yurt-sandbox/yurt/internal/fault"
)

// E2B's limits on a header transform, and one of yurt's on the reads that a request costs.
const (
	maxSetHeaders     = 20
	maxSetHeaderBytes = 2048
	maxSetReferences  = 20
)

type headerSetData struct {
	Format  string            `json:"yurt_format"`
	KeyID   string            `json:"key_id"`
	Host    string            `json:"host"`
	Headers map[string]string `json:"headers"`
}

// referencePattern finds E2B's placeholders, ${e2b.secrets.NAME} among them.
var referencePattern = regexp.MustCompile(`\$\{e2b\.([^}]*)\}`)

// referenced returns the name of the secret that a match of referencePattern stands for.
func referenced(placeholder string) (string, error) {
	name, ok := strings.CutPrefix(referencePattern.FindStringSubmatch(placeholder)[1], "secrets.")
	if !ok {
		return "", fault.New(fault.Unsupported, "%s is not supported: a header can refer only to ${e2b.secrets.NAME}", placeholder)
	}
	return keySecretName(name)
}

// PutHeaderSet stores one of E2B's header transforms, and returns its id for a policy.HeaderRule.
// The set goes only to host, and its placeholders resolve only to owner's own secrets.
func (a *API) PutHeaderSet(ctx context.Context, owner Owner, host string, headers map[string]string) (string, error) {
	_, badHost := parseHostPattern(host)
	if err := cmp.Or(owner.check(), badHost, checkHeaders(headers)); err != nil {
		return "", err
	}
	id := fmt.Sprintf("headers-%d-%s", time.Now().Unix(), strings.ToLower(rand.Text()))
	data := headerSetData{formatVersion, owner.KeyID, host, headers}
	if err := a.putData(ctx, a.headerSets(owner.Tenant).child(id), 0, data); err != nil {
		return "", apiFailure(err, "store the headers for %s", host)
	}
	return id, nil
}

func checkHeaders(headers map[string]string) error {
	if len(headers) > maxSetHeaders {
		return fault.New(fault.Invalid, "a rule sets at most %d headers", maxSetHeaders)
	}
	seen, references := map[string]bool{}, 0
	for name, value := range headers {
		if err := checkHeaderName(name); err != nil {
			return err
		}
		if seen[http.CanonicalHeaderKey(name)] {
			return fault.New(fault.Invalid, "a rule sets the header %s twice", name)
		}
		seen[http.CanonicalHeaderKey(name)] = true
		if len(value) > maxSetHeaderBytes || hasControl(value) {
			return fault.New(fault.Invalid, "the value of the header %s must be printable text of at most %d bytes", name, maxSetHeaderBytes)
		}
		for _, placeholder := range referencePattern.FindAllString(value, -1) {
			if _, err := referenced(placeholder); err != nil {
				return err
			}
			references++
		}
	}
	if references > maxSetReferences {
		return fault.New(fault.Invalid, "a rule refers to secrets at most %d times", maxSetReferences)
	}
	return nil
}

// DeleteHeaderSet succeeds also when there is no such set.
func (a *API) DeleteHeaderSet(ctx context.Context, tenant, id string) error {
	e, err := a.headerSet(tenant, id)
	if err != nil {
		return err
	}
	return apiFailure(a.remove(ctx, e), "delete header set %s", id)
}

// HeaderSetsBefore lists the sets made before a time, in one call, so that those which no sandbox
// uses can be found.
func (a *API) HeaderSetsBefore(ctx context.Context, tenant string, before time.Time) ([]string, error) {
	if err := checkTenant(tenant); err != nil {
		return nil, err
	}
	all, err := a.names(ctx, a.headerSets(tenant))
	var ids []string
	for _, id := range all {
		stamp, _, _ := strings.Cut(strings.TrimPrefix(id, "headers-"), "-")
		if made, err := strconv.ParseInt(stamp, 10, 64); err == nil && made < before.Unix() {
			ids = append(ids, id)
		}
	}
	return ids, apiFailure(err, "list header sets")
}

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
