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

	"github.com/ryanuber/go-glob"

	"github.com/yurt-sandbox/yurt/internal/fault"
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
	if len(b.Methods) > 0 {
		for _, method := range methodsOf(req) {
			if !slices.Contains(b.Methods, method) {
				return refuse("is limited to the methods %s", strings.Join(b.Methods, ", "))
			}
		}
	}
	if len(b.Paths) > 0 && !matchPath(b.Paths, req) {
		return refuse("is limited to the paths %s", strings.Join(b.Paths, ", "))
	}
	return nil
}

// methodsOf lists a request's method, and those that common frameworks would take in its place.
func methodsOf(req *http.Request) []string {
	methods := []string{cmp.Or(req.Method, http.MethodGet)}
	methods = append(methods, headerValues(req.Header, "X-HTTP-Method-Override", "X-HTTP-Method", "X-Method-Override")...)
	for pair := range strings.FieldsFuncSeq(req.URL.RawQuery, func(r rune) bool { return r == '&' || r == ';' }) {
		key, value, _ := strings.Cut(pair, "=")
		if key, _ := url.QueryUnescape(key); key == "_method" {
			methods = append(methods, strings.ToUpper(value))
		}
	}
	return methods
}

// headerValues finds headers also when spelled with '_', which CGI and its heirs read as '-'.
func headerValues(header http.Header, names ...string) (found []string) {
	for key, values := range header {
		key = strings.ReplaceAll(key, "_", "-")
		if slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(key, name) }) {
			found = append(found, values...)
		}
	}
	return found
}

// pathHeaders make a server act on a path other than the request's.
var pathHeaders = []string{"X-Original-URL", "X-Rewrite-URL", "X-Amz-Copy-Source", "Destination"}

// matchPath reports whether the request's path matches however a server might read it.
func matchPath(patterns []string, req *http.Request) bool {
	path := cmp.Or(req.URL.Path, "/")
	if ambiguous(path) || len(headerValues(req.Header, pathHeaders...)) > 0 {
		return false
	}
	// Some servers take %2F for a separator and some do not, so both readings must match.
	slashesKept, err := url.PathUnescape(strings.NewReplacer("%2F", "%252F", "%2f", "%252F").Replace(req.URL.EscapedPath()))
	return err == nil && slices.ContainsFunc(patterns, func(pattern string) bool {
		return glob.Glob(pattern, path) && glob.Glob(pattern, cmp.Or(slashesKept, "/"))
	})
}

// ambiguous reports whether servers differ on what a decoded path names. Such a path is refused,
// not repaired: the request goes out as the guest wrote it.
func ambiguous(path string) bool {
	if strings.ContainsAny(path, `;%\?#`) || hasControl(path) {
		return true
	}
	return slices.ContainsFunc(strings.Split(path, "/"), func(segment string) bool {
		segment = strings.TrimSpace(segment)
		return segment == "." || segment == ".."
	})
}
