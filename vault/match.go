package vault

import (
	"cmp"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/httpmatch"
)

// storedName is what a secret's host may be, besides an address. Stored secrets must pass it, so it cannot grow stricter.
var storedName = regexp.MustCompile(`^(\*\.)?[a-z0-9_-]+(\.[a-z0-9_-]+)*$`)

// parseHostPattern takes fewer patterns than a policy does: no "*", and no range of addresses or ports.
// One that no request can have, such as "10.1" or an address with a zone, matches nothing.
func parseHostPattern(text string) (host httpmatch.Host, err error) {
	name, port, noPort := net.SplitHostPort(text)
	if noPort != nil {
		name = text
	}
	name = strings.TrimSuffix(strings.ToLower(name), ".")
	addr, _ := netip.ParseAddr(name)
	if !addr.Is4In6() { // a policy reads it as the IPv4 address, to which the secret is not bound
		host, _ = httpmatch.ParseHost(name)
	}
	if noPort == nil {
		host, err = host.ParsePorts(port)
	}
	if err != nil || strings.Contains(port, "-") || !addr.IsValid() && !storedName.MatchString(name) {
		return httpmatch.Host{}, fault.New(fault.Invalid, "%q is not a host such as api.example.com, *.example.com or example.com:8443", text)
	}
	return host, nil
}

func anyHost(patterns []string, host string, match func(p, q httpmatch.Host) bool) bool {
	q, err := parseHostPattern(host)
	return err == nil && slices.ContainsFunc(patterns, func(text string) bool {
		p, err := parseHostPattern(text)
		return err == nil && match(p, q)
	})
}

// boundTo reports whether a pattern matches the host and port of an HTTPS request.
func boundTo(patterns []string, u *url.URL) bool {
	return anyHost(patterns, net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "443")), httpmatch.Host.Covers)
}

// mayBeBoundTo reports whether some request could match both host and one of the patterns.
func mayBeBoundTo(patterns []string, host string) bool {
	return anyHost(patterns, host, httpmatch.Host.Overlaps)
}

// check says why the secret of that name may not be sent with req, if it may not.
func (b Binding) check(name string, req *http.Request) error {
	refuse := func(format string, args ...any) error {
		return fault.New(fault.Forbidden, "secret %q "+format, append([]any{name}, args...)...)
	}
	if !boundTo(b.Hosts, req.URL) {
		return refuse("is not bound to %s", req.URL.Host)
	}
	if len(b.Methods) > 0 && !allowsMethod(b.Methods, req) {
		return refuse("is limited to the methods %s", strings.Join(b.Methods, ", "))
	}
	if len(b.Paths) > 0 && !allowsPath(b.Paths, req) {
		return refuse("is limited to the paths %s", strings.Join(b.Paths, ", "))
	}
	return nil
}

// neverMatches finds the usual mistakes in a pattern of paths. Stored secrets must pass it, so it cannot grow stricter.
func neverMatches(pattern string) bool {
	isDots := func(segment string) bool { return slices.Contains([]string{".", ".."}, strings.TrimSpace(segment)) }
	return strings.ContainsAny(pattern, httpmatch.NotInGlob) || hasControl(pattern) || slices.ContainsFunc(strings.Split(pattern, "/"), isDots)
}

func allowsMethod(methods []string, req *http.Request) bool {
	foreign := func(o httpmatch.Override) bool { return !slices.Contains(methods, strings.ToUpper(o.Value)) }
	return slices.Contains(methods, cmp.Or(req.Method, http.MethodGet)) &&
		!slices.ContainsFunc(httpmatch.MethodOverrides(req.Header, req.URL.RawQuery), foreign)
}

func allowsPath(patterns []string, req *http.Request) bool {
	return len(httpmatch.PathOverrides(req.Header)) == 0 &&
		slices.ContainsFunc(patterns, func(pattern string) bool { return httpmatch.Glob(pattern, cmp.Or(req.URL.EscapedPath(), "/")) })
}
