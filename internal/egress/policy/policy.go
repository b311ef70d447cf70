// Package policy says where a sandbox may connect. It does no I/O.
//
// A rule is text, alike in HCL, the API and the CLI:
//
//	[METHOD[,METHOD...] ]HOST[:PORT[-PORT]][/PATH[*]]
//
// HOST is a name, "*." and a name, an address, a CIDR range or "*". The name of a preset stands for its rules.
// What a deny rule matches is refused. Otherwise, what an allow rule matches passes. All else is refused.
package policy

import (
	"regexp"
	"slices"
	"strings"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/httpmatch"
)

// MaxRules bounds each list, and so the work of one decision.
const MaxRules = 1024

// Policy is what one sandbox may reach, and with which credentials. The zero Policy allows nothing.
type Policy struct {
	Allow []string `json:"allow,omitempty"`
	Deny  []string `json:"deny,omitempty"`
	// Inspect ends TLS for every host, so that each request is checked.
	Inspect     bool         `json:"inspect,omitempty"`
	Credentials []Credential `json:"credentials,omitempty"`
	Headers     []HeaderRule `json:"headers,omitempty"`
}

// Credential adds a secret to HTTPS requests for a host. It allows that host,
// unless an allow rule already speaks of it: then that rule's limits apply.
type Credential struct {
	// Host is a name, a wildcard or an address, with or without a port.
	Host   string `json:"host"`
	Secret string `json:"secret"`
	// Env names a variable of the guest that holds a placeholder, which is swapped for the secret at egress.
	Env string `json:"env,omitempty"`
}

// HeaderRule sets the headers that Vault holds under Secret on HTTPS requests for a host. It grants no access.
type HeaderRule struct {
	Host   string `json:"host"`
	Secret string `json:"secret"`
}

// Validate returns an error that names the first rule which is wrong.
func (p Policy) Validate() error {
	_, err := compile(p)
	return err
}

type layer struct {
	allow, deny []rule
	// credentials and headers hold the hosts of the policy's lists of those names, in order.
	credentials, headers []rule
}

var envName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

func compile(p Policy) (l layer, err error) {
	if max(len(p.Allow), len(p.Deny), len(p.Credentials), len(p.Headers)) > MaxRules {
		return l, fault.New(fault.Invalid, "an egress policy holds at most %d rules of each kind", MaxRules)
	}
	if l.allow, err = parseRules(p.Allow); err != nil {
		return l, err
	}
	if l.deny, err = parseRules(p.Deny); err != nil {
		return l, err
	}
	written := l.allow
	secretOf := map[string]string{}
	for _, c := range p.Credentials {
		host, err := parseSecretHost(c.Host, c.Secret)
		if err != nil {
			return l, err
		}
		if c.Env != "" {
			if !envName.MatchString(c.Env) {
				return l, fault.New(fault.Invalid, "credential for %q: env %q is not the name of a variable", c.Host, c.Env)
			}
			if other, taken := secretOf[c.Env]; taken && other != c.Secret {
				return l, fault.New(fault.Invalid, "the secrets %q and %q both use the variable %s; give each its own", other, c.Secret, c.Env)
			}
			secretOf[c.Env] = c.Secret
		}
		l.credentials = append(l.credentials, host)
		if !anyOverlaps(written, host.OrHTTPS()) {
			l.allow = append(l.allow, host)
		}
	}
	for _, h := range p.Headers {
		host, err := parseSecretHost(h.Host, h.Secret)
		if err != nil {
			return l, err
		}
		l.headers = append(l.headers, host)
	}
	return l, nil
}

func parseSecretHost(host, secret string) (rule, error) {
	if strings.TrimSpace(secret) == "" {
		return rule{}, fault.New(fault.Invalid, "credential for %q: name a secret", host)
	}
	r, err := parseRule(host)
	if err != nil {
		return r, fault.New(fault.Invalid, "credential for %q: %v", host, err)
	}
	if r.limited() || r.Kind == httpmatch.AnyHost || r.Kind == httpmatch.AddressRange && !r.Range.IsSingleIP() {
		return r, fault.New(fault.Invalid,
			"credential for %q: give a name, a wildcard such as *.example.com or one address, with or without a port", host)
	}
	r.text = "credential " + host
	return r, nil
}

// OnlySecrets fails if a credential uses a secret that is not in an API key's list. A nil list allows every secret.
func (p Policy) OnlySecrets(allowed []string) error {
	for _, c := range p.Credentials {
		if allowed != nil && !slices.Contains(allowed, c.Secret) {
			return fault.New(fault.Forbidden, "the sandbox's policy has the secret %.100q for %.100s, which this API key may not use; "+
				"leave that credential or its host out, or use a key that has the secret", c.Secret, c.Host)
		}
	}
	return nil
}

// presets name the hosts that a tool needs, those that its downloads are redirected to included.
var presets = map[string][]string{
	"pypi": {"pypi.org:443", "pypi.python.org:443", "files.pythonhosted.org:443"},
	"npm":  {"registry.npmjs.org:443", "registry.yarnpkg.com:443"},
	"github": {
		"github.com:443", "github.com:22", "ssh.github.com:443", "api.github.com:443", "codeload.github.com:443",
		"raw.githubusercontent.com:443", "objects.githubusercontent.com:443", "release-assets.githubusercontent.com:443",
		"media.githubusercontent.com:443", "github-cloud.githubusercontent.com:443",
	},
	"debian": {
		"deb.debian.org:80", "deb.debian.org:443", "security.debian.org:80", "security.debian.org:443",
		"cdn-fastly.deb.debian.org:80", "cdn-fastly.deb.debian.org:443",
	},
}
