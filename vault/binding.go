package vault

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/httpmatch"
)

// Scheme is how a secret is put into a request.
type Scheme string

// The schemes. An empty one means SchemeBearer.
const (
	SchemeBearer      Scheme = "bearer"      // Authorization: Bearer VALUE
	SchemeBasic       Scheme = "basic"       // needs Username; the value is the password
	SchemeHeader      Scheme = "header"      // needs Header
	SchemeQuery       Scheme = "query"       // needs Param
	SchemeSigV4       Scheme = "sigv4"       // needs Username (the access key id), Region and Service
	SchemePlaceholder Scheme = "placeholder" // sent only in place of its placeholder; Header or Param may say where
)

// settings lists what each scheme takes besides the value: true if it must be given.
var settings = map[Scheme]map[string]bool{
	SchemeBearer:      {},
	SchemeBasic:       {"username": true},
	SchemeHeader:      {"header": true},
	SchemeQuery:       {"param": true},
	SchemeSigV4:       {"username": true, "region": true, "service": true},
	SchemePlaceholder: {"header": false, "param": false},
}

const (
	MaxValueBytes = 16 << 10
	// maxFieldBytes is Vault's limit on one value of a KV entry's custom metadata.
	maxFieldBytes = 512
)

// Binding is what a secret's owner says about it: where it may go, and how it is sent.
type Binding struct {
	Hosts   []string // "api.example.com", "*.example.com" or an address, each with an optional port
	Methods []string // empty means any
	Paths   []string // empty means any; '*' matches any text, '/' included

	Scheme   Scheme
	Username string
	Header   string
	Param    string
	Region   string
	Service  string
}

// fields is a binding as Vault keeps it, alike in an entry's data and in its custom metadata.
func (b Binding) fields() map[string]string {
	fields := map[string]string{
		"hosts":    strings.Join(b.Hosts, ","),
		"methods":  strings.Join(b.Methods, ","),
		"paths":    strings.Join(b.Paths, ","),
		"scheme":   string(b.Scheme),
		"username": b.Username,
		"header":   b.Header,
		"param":    b.Param,
		"region":   b.Region,
		"service":  b.Service,
	}
	maps.DeleteFunc(fields, func(_, value string) bool { return value == "" })
	return fields
}

func bindingOf(fields map[string]string) Binding {
	list := func(text string) []string {
		if text == "" {
			return nil
		}
		return strings.Split(strings.ReplaceAll(text, ", ", ","), ",")
	}
	return Binding{
		Hosts:    list(strings.ToLower(fields["hosts"])),
		Methods:  list(strings.ToUpper(fields["methods"])),
		Paths:    list(fields["paths"]),
		Scheme:   Scheme(cmp.Or(fields["scheme"], string(SchemeBearer))),
		Username: fields["username"],
		Header:   fields["header"],
		Param:    fields["param"],
		Region:   fields["region"],
		Service:  fields["service"],
	}
}

var methodPattern = regexp.MustCompile(`^[A-Za-z-]+$`)

// Validate says what is wrong with a binding, if anything.
func (b Binding) Validate() error {
	if len(b.Hosts) == 0 {
		return fault.New(fault.Invalid, "a secret needs at least one host that it may be sent to")
	}
	for _, host := range b.Hosts {
		if _, err := parseHostPattern(host); err != nil {
			return err
		}
	}
	for _, method := range b.Methods {
		if !methodPattern.MatchString(method) {
			return fault.New(fault.Invalid, "%q is not an HTTP method such as GET", method)
		}
	}
	for _, path := range b.Paths {
		if !strings.HasPrefix(path, "/") && !strings.HasPrefix(path, "*") || strings.Contains(path, ",") || neverMatches(path) {
			return fault.New(fault.Invalid, `%q is not a path such as /repos/acme/*: write it decoded, without a query, dot segments or any of , ; %% \`, path)
		}
	}
	for name, value := range b.fields() {
		if len(value) > maxFieldBytes || hasControl(value) {
			return fault.New(fault.Invalid, "a secret's %s must be printable text of at most %d bytes in all", name, maxFieldBytes)
		}
	}
	return b.validateScheme()
}

func (b Binding) validateScheme() error {
	scheme := cmp.Or(b.Scheme, SchemeBearer)
	takes, ok := settings[scheme]
	if !ok {
		return fault.New(fault.Invalid, "unknown scheme %q: use bearer, basic, header, query, sigv4 or placeholder", scheme)
	}
	fields := b.fields()
	for _, name := range []string{"username", "header", "param", "region", "service"} {
		required, taken := takes[name]
		switch given := fields[name] != ""; {
		case required && !given:
			return fault.New(fault.Invalid, "the scheme %s needs a %s", scheme, name)
		case given && !taken:
			return fault.New(fault.Invalid, "the scheme %s takes no %s", scheme, name)
		}
	}
	if strings.Contains(b.Username, ":") {
		return fault.New(fault.Invalid, "a username cannot hold ':'; if a dynamic engine made it, set the engine's username_template")
	}
	if b.Header != "" && b.Param != "" {
		return fault.New(fault.Invalid, "give a header or a param, not both")
	}
	if b.Header != "" {
		return checkHeaderName(b.Header)
	}
	return nil
}

// framingHeaders say where a request goes and where it ends, which is the gateway's business.
var framingHeaders = []string{
	"Connection", "Content-Length", "Host", "Keep-Alive", "Proxy-Connection", "Te", "Trailer", "Transfer-Encoding", "Upgrade",
	"Accept-Encoding", "Range", "Sec-Websocket-Extensions", // these the scrubber sets
}

func checkHeaderName(name string) error {
	if !httpguts.ValidHeaderFieldName(name) {
		return fault.New(fault.Invalid, "%q is not a header name", name)
	}
	if slices.Contains(framingHeaders, http.CanonicalHeaderKey(name)) {
		return fault.New(fault.Invalid, "the header %s cannot be injected: the gateway sets it", name)
	}
	return nil
}

func checkValue(value Value) error {
	switch {
	case strings.TrimSpace(string(value)) == "":
		return fault.New(fault.Invalid, "the value is empty")
	case len(value) > MaxValueBytes:
		return fault.New(fault.TooLarge, "the value has %d bytes, and the limit is %d", len(value), MaxValueBytes)
	case hasControl(string(value)):
		return fault.New(fault.Invalid, "the value holds a line break, a control character or invalid UTF-8, which a request cannot carry")
	}
	return nil
}

func hasControl(text string) bool {
	return strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r == 0x7f || r == '\ufffd' })
}

// Value is a secret's value. Printing, logging or marshalling one shows nothing of it.
type Value string

const redacted = "[redacted]"

func (Value) Format(f fmt.State, _ rune) { _, _ = f.Write([]byte(redacted)) }

func (Value) MarshalText() ([]byte, error) { return []byte(redacted), nil }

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
