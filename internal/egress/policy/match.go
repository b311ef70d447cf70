package policy

import (
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/yurt-sandbox/yurt/internal/httpmatch"
)

// The built-in rules that a Verdict can name.
const (
	RuleDefault     = "yurt:default"
	RuleUncheckable = "yurt:uncheckable"
)

type Target struct {
	// Name is in normal form. On a direct connection it is only what the guest claims in SNI or Host, and may be empty.
	Name string
	// Addr is the zero Addr until the name has been resolved.
	Addr netip.Addr
	Port uint16
	// Direct says that the guest dialled Addr itself, and not a name.
	Direct bool
}

// Host is what the guest dialled.
func (t Target) Host() string {
	if t.Direct {
		return t.Addr.String()
	}
	return t.Name
}

type Verdict struct {
	Allowed bool
	// Limited says that the connection may carry only HTTP requests, each of which must pass Matcher.Request.
	Limited      bool
	Rule, Reason string
	// Path, unless it is empty, is the escaped path that was allowed. The server must get it in place of the request's.
	Path string
}

// Matcher judges traffic by a sandbox's policy and by its pool's: both must allow it. It never changes.
type Matcher struct {
	policy    Policy
	own, pool layer
}

// NewMatcher parses both policies. Credentials and header rules come from own alone.
func NewMatcher(pool, own Policy) (*Matcher, error) {
	m := &Matcher{policy: own}
	m.policy.Inspect = own.Inspect || pool.Inspect
	var err error
	if m.pool, err = compile(pool); err != nil {
		return nil, err
	}
	if m.own, err = compile(own); err != nil {
		return nil, err
	}
	return m, nil
}

// Inspect reports whether TLS is ended for every host.
func (m *Matcher) Inspect() bool { return m.policy.Inspect }

func (m *Matcher) judge(denies, allows func(rule) bool) Verdict {
	var verdict Verdict
	for _, l := range []struct {
		*layer
		owner string
	}{{&m.own, "the sandbox's"}, {&m.pool, "the pool's"}} {
		if i := slices.IndexFunc(l.deny, denies); i >= 0 {
			return Verdict{Rule: l.deny[i].text, Reason: "a deny rule of " + l.owner + " policy matches"}
		}
		i := slices.IndexFunc(l.allow, allows)
		if i < 0 {
			return Verdict{Rule: RuleDefault, Reason: "no allow rule of " + l.owner + " policy matches"}
		}
		if !verdict.Allowed {
			verdict = Verdict{Allowed: true, Rule: l.allow[i].text}
		}
	}
	return verdict
}

// Name judges a DNS query: it is allowed if an allow rule has the name and no deny rule refuses it outright.
func (m *Matcher) Name(name string) Verdict {
	return m.judge(
		func(r rule) bool { return r.HasName(name) && r.EveryPort() && !r.limited() },
		func(r rule) bool { return r.HasName(name) })
}

func (m *Matcher) Connection(t Target) Verdict {
	denies := func(r rule) bool { return r.touches(t) && !r.limited() }
	verdict := m.judge(denies, func(r rule) bool { return r.grants(t) })
	if !verdict.Allowed {
		return verdict
	}
	whole := m.judge(func(r rule) bool { return r.touches(t) }, func(r rule) bool { return r.grants(t) && !r.limited() })
	if whole.Allowed {
		return whole
	}
	verdict.Limited = true
	return verdict
}

// npmScope matches the slash in a package's name, which npm escapes: /@scope%2fname.
var npmScope = regexp.MustCompile(`(/@[\w.~-]+)%2[Ff]`)

// Request judges an HTTP request, whose path is still escaped and has no query.
//
// To some servers %2F separates nothing, so /a%2Fb does not pass for /a/b. npm's registries take both, so
// a package's path may pass in its plain form. It is then sent in that form, and no rule gets wider.
func (m *Matcher) Request(t Target, method, escapedPath string) Verdict {
	verdict := m.request(t, method, escapedPath)
	if verdict.Rule != RuleDefault || !npmScope.MatchString(escapedPath) {
		return verdict
	}
	plain := npmScope.ReplaceAllString(escapedPath, "$1/")
	if second := m.request(t, method, plain); second.Allowed {
		second.Path = plain
		return second
	}
	return verdict
}

func (m *Matcher) request(t Target, method, escapedPath string) Verdict {
	if verdict := m.Connection(t); !verdict.Limited {
		return verdict
	}
	requested, err := httpmatch.ReadPath(escapedPath)
	if err != nil {
		return Verdict{Rule: RuleUncheckable, Reason: "the host has method or path rules, and " + err.Error()}
	}
	upper := strings.ToUpper(method)
	verdict := m.judge(
		func(r rule) bool {
			return r.touches(t) && (r.methods == nil || slices.Contains(r.methods, upper)) && r.path.denies(requested)
		},
		func(r rule) bool {
			return r.grants(t) && (r.methods == nil || slices.Contains(r.methods, method)) && r.path.allows(requested)
		})
	verdict.Limited = verdict.Allowed
	return verdict
}

// LimitsPaths reports whether some rule for t has a path other than "/*".
func (m *Matcher) LimitsPaths(t Target) bool {
	return slices.ContainsFunc([][]rule{m.own.allow, m.own.deny, m.pool.allow, m.pool.deny}, func(rules []rule) bool {
		return slices.ContainsFunc(rules, func(r rule) bool { return r.touches(t) && !r.path.any() && (r.path.Strict != "/" || !r.path.prefix) })
	})
}

// AnyName reports whether it makes no difference which site the guest asks for once it is connected to t.
// That is so when the address itself or every name is allowed, and no deny rule names a site on that port.
func (m *Matcher) AnyName(t Target) bool {
	return m.judge(
		func(r rule) bool { return r.HasPort(t.Port) && (r.Kind != httpmatch.AddressRange || r.HasAddr(t.Addr)) },
		func(r rule) bool { return r.grants(t) && !r.limited() && (t.Direct || r.Kind == httpmatch.AnyHost) }).Allowed
}

// NamesAddress reports whether the sandbox's policy allows an address by a range of /8 or less. A wider one, such as
// 0.0.0.0/0, says nothing of any address in particular.
func (m *Matcher) NamesAddress(addr netip.Addr) bool {
	return slices.ContainsFunc(m.own.allow, func(r rule) bool { return r.Range.Bits() >= 8 && r.Range.Contains(addr) })
}

// Injections returns the credentials for t, and the one header rule that fits it best: an exact name,
// or else the longest wildcard. A name that is only claimed gets none.
func (m *Matcher) Injections(t Target) (credentials []Credential, headers []HeaderRule) {
	if t.Direct && t.Name != "" {
		return nil, nil
	}
	for i, host := range m.own.credentials {
		if host.grants(t) {
			credentials = append(credentials, m.policy.Credentials[i])
		}
	}
	best := -1
	for i, host := range m.own.headers {
		if host.grants(t) && (best < 0 || !host.CoversHosts(m.own.headers[best].Host)) {
			best = i
		}
	}
	if best >= 0 {
		headers = []HeaderRule{m.policy.Headers[best]}
	}
	return credentials, headers
}
