package vault

import (
	"cmp"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/httpmatch"
)

// hostPattern is a name, "*." and a suffix, or an address. An empty port means any.
type hostPattern struct{ host, port string }

var hostNamePattern = regexp.MustCompile(`^(\*\.)?[a-z0-9_-]+(\.[a-z0-9_-]+)*$`)

func parseHostPattern(text string) (hostPattern, error) {
	host, port, err := net.SplitHostPort(text)
	if err != nil {
		host, port = text, ""
	} else if n, err := strconv.ParseUint(port, 10, 16); err == nil && n > 0 {
		port = strconv.FormatUint(n, 10)
	} else {
		host = ""
	}
	host = strings.TrimSuffix(strings.ToLower(host), ".")
	if addr, err := netip.ParseAddr(host); err == nil {
		return hostPattern{addr.String(), port}, nil
	}
	if !hostNamePattern.MatchString(host) {
		return hostPattern{}, fault.New(fault.Invalid, "%q is not a host such as api.example.com, *.example.com or example.com:8443", text)
	}
	return hostPattern{host, port}, nil
}

// covers reports whether p takes in q's hosts and one of its ports. A wildcard leaves out its apex.
func (p hostPattern) covers(q hostPattern) bool {
	if p.port != "" && q.port != "" && p.port != q.port {
		return false
	}
	if suffix, wild := strings.CutPrefix(p.host, "*"); wild {
		_, notAddress := netip.ParseAddr(q.host)
		return notAddress != nil && strings.HasSuffix(q.host, suffix)
	}
	return p.host == q.host
}

func anyHost(patterns []string, host string, match func(p, q hostPattern) bool) bool {
	q, err := parseHostPattern(host)
	return err == nil && slices.ContainsFunc(patterns, func(text string) bool {
		p, err := parseHostPattern(text)
		return err == nil && match(p, q)
	})
}

// overlaps reports whether some request could match both patterns.
func overlaps(p, q hostPattern) bool { return p.covers(q) || q.covers(p) }

func hostPort(u *url.URL) string {
	return net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "443"))
}

// permit says why the secret of that name may not be sent with req, if it may not.
func (b Binding) permit(name string, req *http.Request) error {
	refuse := func(format string, args ...any) error {
		return fault.New(fault.Forbidden, "secret %q "+format, append([]any{name}, args...)...)
	}
	if !anyHost(b.Hosts, hostPort(req.URL), hostPattern.covers) {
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
	return slices.Contains(methods, cmp.Or(req.Method, http.MethodGet)) &&
		!slices.ContainsFunc(httpmatch.MethodOverrides(req), func(o httpmatch.Override) bool { return !slices.Contains(methods, strings.ToUpper(o.Value)) })
}

func allowsPath(patterns []string, req *http.Request) bool {
	return len(httpmatch.PathOverrides(req.Header)) == 0 &&
		slices.ContainsFunc(patterns, func(pattern string) bool { return httpmatch.Glob(pattern, cmp.Or(req.URL.EscapedPath(), "/")) })
}
