package egress

import (
	"cmp"
	"context"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/yurt-sandbox/yurt/internal/egress/audit"
	"github.com/yurt-sandbox/yurt/internal/egress/credential"
	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/httpmatch"
)

// maxAddresses is how many of a name's addresses are tried.
const maxAddresses = 4

// route returns the addresses at which a target may be reached. If all are refused, t holds the last.
// A name is resolved only once the policy has allowed it, so no other reaches a DNS server.
func (g *Gateway) route(ctx context.Context, t *policy.Target) (usable []netip.Addr, why *refusal) {
	matcher := g.matcher.Load()
	if t.Direct && isStandIn(matcher, t.Addr) {
		return nil, deny(ruleUnknownAddr, "DNS did not give out this address, or did so long ago; look the name up again")
	}
	return g.node.route(ctx, t, func(t policy.Target) *refusal { return checkConnection(matcher, t) })
}

// route applies check to the name, and then both check and the operator's rules to each of its addresses.
func (n *Node) route(ctx context.Context, t *policy.Target, check func(policy.Target) *refusal) (usable []netip.Addr, why *refusal) {
	if why := check(*t); why != nil {
		return nil, why
	}
	addrs := []netip.Addr{t.Addr}
	if !t.Direct {
		var err error
		if addrs, err = n.resolve(ctx, t.Name); err != nil {
			return nil, upstreamFailed(err)
		}
	}
	for _, t.Addr = range addrs {
		if why = cmp.Or(n.checkAddress(t.Addr, t.Port), check(*t)); why == nil {
			if usable = append(usable, t.Addr); len(usable) == maxAddresses {
				break
			}
		}
	}
	if len(usable) == 0 {
		return nil, cmp.Or(why, upstreamFailed(&net.DNSError{IsNotFound: true}))
	}
	return usable, nil
}

func checkConnection(m *policy.Matcher, t policy.Target) *refusal {
	if verdict := m.Connection(t); !verdict.Allowed {
		return denied(verdict)
	}
	return nil
}

// siteOf is the name that a target's server is asked for, or else its address.
func siteOf(t policy.Target) string { return cmp.Or(t.Name, t.Addr.String()) }

// claim checks a host that the guest names inside a connection to t. It must be the one that was dialled.
// If that was an address, the host may be any name, and the target that is returned carries it for the deny rules.
func claim(t policy.Target, host, where string) (policy.Target, *refusal) {
	name, err := httpmatch.NormalName(host)
	switch {
	case t.Direct && t.Name == "" && host == t.Addr.String():
		return t, nil
	case err == nil && (name == t.Name || t.Direct && t.Name == ""):
		t.Name = name
		return t, nil
	}
	return t, deny(ruleMismatch, "%s is %.255q, but the connection is to %s", where, host, siteOf(t))
}

func decisionFor(t policy.Target, protocol audit.Protocol) audit.Decision {
	d := audit.Decision{Protocol: protocol, Host: t.Host(), Port: int(t.Port)}
	if t.Addr.IsValid() {
		d.Address = t.Addr.String()
	}
	return d
}

// secretRules lists what is injected into HTTPS requests for t.
func secretRules(m *policy.Matcher, t policy.Target) (rules []credential.Rule) {
	credentials, headers := m.Injections(t)
	seen := map[string]bool{}
	for _, c := range credentials {
		if !seen[c.Secret] {
			seen[c.Secret] = true
			rules = append(rules, credential.Rule{Secret: c.Secret})
		}
	}
	for _, h := range headers {
		rules = append(rules, credential.Rule{Secret: h.Secret, HeaderSet: true})
	}
	return rules
}

var schemePorts = map[string]string{"http": "80", "ws": "80", "https": "443", "wss": "443", "ssh": "22", "postgres": "5432", "postgresql": "5432"}

// Explain says what would become of a request, or of a connection if the URL's scheme is not one of HTTP's.
// A URL with no scheme is taken for https. It resolves an allowed name, but connects to nothing and reads no secret.
func (g *Gateway) Explain(ctx context.Context, method, rawURL string) (audit.Decision, error) {
	target, u, err := parseTarget(rawURL)
	if err != nil {
		return audit.Decision{}, err
	}
	addrs, why := g.route(ctx, &target)
	if why == nil {
		target.Addr = addrs[0]
	}
	protocol := cmp.Or(map[string]audit.Protocol{"http": audit.HTTP, "ws": audit.HTTP, "https": audit.HTTPS, "wss": audit.HTTPS}[u.Scheme], audit.TCP)
	d := decisionFor(target, protocol)
	d.Version, d.Time, d.Sandbox = audit.Version, time.Now().UTC(), g.sandbox

	matcher := g.matcher.Load()
	verdict := matcher.Connection(target)
	if protocol != audit.TCP {
		d.Method, d.Path = strings.ToUpper(cmp.Or(method, "GET")), cmp.Or(u.EscapedPath(), "/")
		verdict = matcher.Request(target, d.Method, d.Path)
	}
	switch {
	case why != nil && (why.verdict == audit.Deny || verdict.Allowed):
		return why.applyTo(d), nil
	case !verdict.Allowed:
		return denied(verdict).applyTo(d), nil
	case protocol == audit.TCP && verdict.Limited:
		return uncheckable("the host has method or path rules, and this is not HTTP").applyTo(d), nil
	case verdict.Limited:
		if why := checkUnambiguous(matcher, target, &http.Request{Method: d.Method, URL: u}); why != nil {
			return why.applyTo(d), nil
		}
	}
	d.Verdict, d.Rule = audit.Allow, verdict.Rule
	if protocol != audit.HTTPS {
		return d, nil
	}
	switch {
	case !g.node.mustReadRequests(matcher, target):
		d.Protocol, d.Reason = audit.TLS, "TLS is passed through unread"
	case g.node.passesThrough(target):
		return errPassthrough.applyTo(d), nil
	case g.broker == nil:
		return errNoBroker.applyTo(d), nil
	}
	for _, rule := range secretRules(matcher, target) {
		d.Secrets, d.Reason = append(d.Secrets, rule.Secret), "the hosts, methods and paths stored with each secret apply as well"
	}
	return d, nil
}

func parseTarget(rawURL string) (policy.Target, *url.URL, error) {
	if !strings.Contains(rawURL, "://") {
		rawURL = "https://" + rawURL
	}
	u, err := url.Parse(rawURL)
	if err != nil {
		return policy.Target{}, nil, fault.New(fault.Invalid, "not a URL such as https://example.com/path or tcp://example.com:5432")
	}
	port, err := strconv.ParseUint(cmp.Or(u.Port(), schemePorts[u.Scheme]), 10, 16)
	if err != nil || port == 0 {
		return policy.Target{}, nil, fault.New(fault.Invalid, "the URL needs a port from 1 to 65535, as in tcp://example.com:5432")
	}
	if addr, err := netip.ParseAddr(u.Hostname()); err == nil {
		if addr = addr.Unmap(); addr.Is6() {
			return policy.Target{}, nil, fault.New(fault.Invalid, "a guest has no IPv6, so it can reach such a server only by name")
		}
		return policy.Target{Addr: addr, Port: uint16(port), Direct: true}, u, nil
	}
	name, err := httpmatch.NormalName(u.Hostname())
	if err != nil {
		return policy.Target{}, nil, fault.New(fault.Invalid, "the URL's host: %v", err)
	}
	return policy.Target{Name: name, Port: uint16(port)}, u, nil
}
