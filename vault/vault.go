// Package vault holds every call that yurt makes to Vault, and the policies and roles that allow
// them. There are three callers, each with rights of its own: Admin sets Vault up, API writes
// secrets and cannot read them, and Node reads them with a sandbox's workload identity.
package vault

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/vault/api"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/telemetry"
)

// The workload identity that a job declares for its gateway.
const (
	IdentityName     = "yurt_egress"
	IdentityAudience = "yurt-egress"
)

const (
	requestTimeout = 30 * time.Second
	// All calls share one HTTP/2 connection. One that has been silent this long is pinged, and dropped after as long again.
	pingAfter = 5 * time.Second
	// The waits between retries grow from about minRetryWait, and come to between 1.5 and 6 seconds.
	maxRetries                 = 5
	minRetryWait, maxRetryWait = 100 * time.Millisecond, 400 * time.Millisecond
)

// Config says where Vault is. No VAULT_* variable overrides it.
type Config struct {
	Address   string
	CACert    string // path of a PEM file; empty means the system's roots
	Namespace string // a Vault Enterprise namespace
	JWTMount  string // the auth method that trusts Nomad; "jwt-nomad" if empty
	KVMount   string // a KV version 2 engine; "secret" if empty
	PKIMount  string // the CA of the link between API and nodes; "yurt-link" if empty

	ofTenant bool   // a tenant's own Vault, whose failures are not the operator's
	caPEM    string // in CACert's place, for a tenant's own Vault
}

// connect returns a client with no token, and where things are kept.
func (c Config) connect() (*api.Client, layout, error) {
	if u, err := url.Parse(c.Address); err != nil || u.Host == "" || (u.Scheme != "http" && u.Scheme != "https") {
		return nil, layout{}, fmt.Errorf("the Vault address %q is not a URL such as https://vault.example.com:8200", c.Address)
	}
	transport := &http.Transport{
		TLSClientConfig:     &tls.Config{MinVersion: tls.VersionTLS12},
		ForceAttemptHTTP2:   true,
		HTTP2:               &http.HTTP2Config{SendPingTimeout: pingAfter, PingTimeout: pingAfter},
		MaxIdleConnsPerHost: 32,
		IdleConnTimeout:     90 * time.Second,
	}
	if c.CACert != "" {
		bundle, err := os.ReadFile(c.CACert)
		if err != nil {
			return nil, layout{}, fmt.Errorf("read Vault's CA: %w", err)
		}
		transport.TLSClientConfig.RootCAs = x509.NewCertPool()
		if !transport.TLSClientConfig.RootCAs.AppendCertsFromPEM(bundle) {
			return nil, layout{}, fmt.Errorf("read Vault's CA: %s holds no PEM certificate", c.CACert)
		}
	}
	if c.caPEM != "" {
		transport.TLSClientConfig.RootCAs = x509.NewCertPool()
		if !transport.TLSClientConfig.RootCAs.AppendCertsFromPEM([]byte(c.caPEM)) {
			return nil, layout{}, errors.New("its ca_cert holds no PEM certificate")
		}
	}
	dependency := "vault"
	if c.ofTenant {
		dependency = "tenant_vault"
	}
	client, err := api.NewClient(&api.Config{
		Address:    c.Address,
		Timeout:    requestTimeout,
		MaxRetries: maxRetries, MinRetryWait: minRetryWait, MaxRetryWait: maxRetryWait, CheckRetry: wasTurnedAway,
		HttpClient: &http.Client{
			Transport: telemetry.Transport(dependency, transport),
			// The library follows a standby's redirect itself, and refuses to leave TLS for it.
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
	})
	if err != nil {
		return nil, layout{}, fmt.Errorf("make a Vault client: %w", err)
	}
	client.ClearToken()
	client.ClearNamespace()
	if c.Namespace != "" {
		client.SetNamespace(c.Namespace)
	}
	return client, layout{
		jwtMount: cmp.Or(strings.Trim(c.JWTMount, "/"), "jwt-nomad"),
		kvMount:  cmp.Or(strings.Trim(c.KVMount, "/"), "secret"),
		pkiMount: cmp.Or(strings.Trim(c.PKIMount, "/"), linkMount),
	}, nil
}

// wasTurnedAway allows a retry only of what Vault has not carried out: a standby that is behind answers 412, and a
// quota 429. After any other failure, a second read of a dynamic secret might take a second lease.
func wasTurnedAway(ctx context.Context, reply *http.Response, _ error) (bool, error) {
	if ctx.Err() != nil || reply == nil {
		return false, ctx.Err()
	}
	return reply.StatusCode == http.StatusPreconditionFailed || reply.StatusCode == http.StatusTooManyRequests, nil
}

// as returns calls that carry token and share client's connections.
func as(client *api.Client, token string) *api.Logical {
	return client.WithRequestCallbacks(func(r *api.Request) { r.ClientToken = token }).Logical()
}

type object = map[string]any

// decode copies a reply's data into the struct that to points at.
func decode(reply *api.Secret, to any) error {
	if reply == nil {
		return errors.New("the reply from Vault is empty")
	}
	text, err := json.Marshal(reply.Data)
	if err != nil {
		return err
	}
	return json.Unmarshal(text, to)
}

// listKeys returns nil if nothing is at path.
func listKeys(ctx context.Context, vault *api.Logical, path string) ([]string, error) {
	var list struct{ Keys []string }
	reply, err := vault.ListWithContext(ctx, path)
	if err == nil && reply != nil {
		err = decode(reply, &list)
	}
	return list.Keys, err
}

// hasStatus reports whether err is a reply from Vault with one of these HTTP statuses.
func hasStatus(err error, statuses ...int) bool {
	reply, ok := errors.AsType[*api.ResponseError](err)
	return ok && slices.Contains(statuses, reply.StatusCode)
}

// mentions reports whether err is a reply from Vault that holds text.
func mentions(err error, text string) bool {
	reply, ok := errors.AsType[*api.ResponseError](err)
	return ok && strings.Contains(strings.Join(reply.Errors, "\n"), text)
}

// failure turns an error from Vault into one that a caller, even a guest, may read. Vault's own
// words name addresses and paths, so they go only to the log.
func failure(err error, format string, args ...any) error {
	if _, known := errors.AsType[*fault.Error](err); known || err == nil {
		return err
	}
	action := fmt.Sprintf(format, args...)
	_, replied := errors.AsType[*api.ResponseError](err)
	switch {
	case mentions(err, "Vault is sealed"):
		return fault.Wrap(err, fault.Unavailable, "cannot %s: Vault is sealed", action)
	case hasStatus(err, http.StatusForbidden):
		return fault.Wrap(err, fault.Forbidden, "cannot %s: Vault denied permission", action)
	case replied:
		return fault.Wrap(err, fault.Unavailable, "cannot %s: Vault answered with an error", action)
	default:
		return fault.Wrap(err, fault.Unavailable, "cannot %s: Vault is unreachable", action)
	}
}

const (
	transitMount = "yurt-transit"
	linkMount    = "yurt-link"
	apiPolicy    = "yurt-api"
	nodePolicy   = "yurt-node"

	// OperatorPolicy allows setting tenants up, and checking an installation.
	OperatorPolicy = "yurt-operator"
)

// layout names the places in Vault that operators choose. The files in policies/ mirror it.
type layout struct {
	jwtMount, kvMount, pkiMount string
}

// entry is the place of one KV entry, or of a folder of them.
type entry struct{ mount, key string }

func (e entry) data() string            { return path.Join(e.mount, "data", e.key) }
func (e entry) metadata() string        { return path.Join(e.mount, "metadata", e.key) }
func (e entry) subkeys() string         { return path.Join(e.mount, "subkeys", e.key) }
func (e entry) child(name string) entry { return entry{e.mount, e.key + "/" + name} }

func (l layout) secrets(tenant string) entry {
	return entry{l.kvMount, "yurt/" + tenant + "/secrets"}
}

func (l layout) keySecrets(tenant, keyID string) entry {
	return entry{l.kvMount, "yurt/" + tenant + "/keys/" + keyID}
}

func (l layout) headerSets(tenant string) entry {
	return entry{l.kvMount, "yurt/" + tenant + "/headers"}
}

func caMount(tenant string) string      { return "yurt-ca/" + tenant }
func egressRole(tenant string) string   { return "yurt-egress-" + tenant }
func offersPolicy(tenant string) string { return "yurt-offers-" + tenant }
func tokenKey(tenant string) string     { return "tokens." + tenant }
func sessionKey(tenant string) string   { return "sessions." + tenant }

var (
	// Vault lower-cases the names of policies and roles, so "A" and "a" would share their rights.
	tenantPattern = regexp.MustCompile(`^[a-z0-9]([a-z0-9-]{0,126}[a-z0-9])?$`)
	namePattern   = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}$`)
)

func checkTenant(tenant string) error {
	if !tenantPattern.MatchString(tenant) {
		return fault.New(fault.Invalid, "the namespace %q cannot be a tenant in Vault: use lower-case letters, digits and inner dashes", tenant)
	}
	return nil
}

// checkName makes sure that a name is one segment of a path, and so cannot lead elsewhere.
func checkName(kind, name string) error {
	if !namePattern.MatchString(name) {
		return fault.New(fault.Invalid, "%q is not a valid %s: use up to 128 letters, digits, '_', '-' and '.', and start with neither '-' nor '.'", name, kind)
	}
	return nil
}

func (l layout) secret(tenant, name string) (entry, error) {
	return l.secrets(tenant).child(name), cmp.Or(checkTenant(tenant), checkName("secret name", name))
}

func (l layout) headerSet(tenant, id string) (entry, error) {
	return l.headerSets(tenant).child(id), cmp.Or(checkTenant(tenant), checkName("header set id", id))
}
