package policy

import (
	"net/netip"
	"reflect"
	"strconv"
	"strings"
	"testing"

	"github.com/yurt-sandbox/yurt/internal/fault"
)

type failer interface{ Fatalf(string, ...any) }

func matcher(t failer, p Policy) *Matcher {
	m, err := NewMatcher(p, p)
	if err != nil {
		t.Fatalf("%+v: %v", p, err)
	}
	return m
}

// target reads "name:port", which resolves to 203.0.113.7, or "address:port".
func target(text string) Target {
	if direct, err := netip.ParseAddrPort(text); err == nil {
		return Target{Addr: direct.Addr(), Port: direct.Port(), Direct: true}
	}
	name, port, _ := strings.Cut(text, ":")
	number, _ := strconv.ParseUint(port, 10, 16)
	return Target{Name: name, Addr: netip.MustParseAddr("203.0.113.7"), Port: uint16(number)}
}

func list(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == '|' })
}

func TestRequests(t *testing.T) {
	for _, c := range []struct{ allow, deny, request, refusedBy string }{
		{"", "", "GET a.test:443 /", RuleDefault},
		{"A.Test.", "", "GET a.test:22 /", ""},
		{"a.test", "", "GET xa.test:443 /", RuleDefault},
		{"a.test", "", "GET a.test.evil:443 /", RuleDefault},
		{"*.a.test", "", "GET x.y.a.test:443 /", ""},
		{"*.a.test", "", "GET a.test:443 /", RuleDefault},
		{"*.a.test", "", "GET xa.test:443 /", RuleDefault},
		{"a.test:8000-8999", "", "GET a.test:8999 /", ""},
		{"a.test:8000-8999", "", "GET a.test:9000 /", RuleDefault},
		{"a.test", "", "GET 203.0.113.7:443 /", RuleDefault},
		{"203.0.113.0/24:5432", "", "GET 203.0.113.7:5432 /", ""},
		{"203.0.113.0/24", "", "GET a.test:443 /", RuleDefault},
		{"*", "", "GET 203.0.113.7:1 /", ""},
		{"a.test", "203.0.113.0/24", "GET a.test:443 /", "203.0.113.0/24"},
		{"*", "::ffff:203.0.113.7", "GET 203.0.113.7:443 /", "::ffff:203.0.113.7"},
		{"x.a.test", "*.a.test", "GET x.a.test:443 /", "*.a.test"},
		{"pypi", "", "GET files.pythonhosted.org:443 /", ""},
		{"*", "npm", "GET registry.npmjs.org:443 /", "npm"},
		{"GET,HEAD a.test/docs/*", "", "HEAD a.test:443 /%64ocs/x", ""},
		{"GET,HEAD a.test/docs/*", "", "POST a.test:443 /docs/x", RuleDefault},
		{"a.test/docs/*", "", "GET a.test:443 /docs-private", RuleDefault},
		{"a.test/docs/*", "", "GET a.test:443 /docs%2Fx", RuleDefault},
		{"a.test/docs/*", "", "GET a.test:443 /docs/@scope%2fname", ""},
		{"a.test/docs", "", "GET a.test:443 /docs/x", RuleDefault},
		{"a.test/docs/*", "", "GET a.test:443 /docs/../admin", RuleUncheckable},
		{"a.test/docs/*", "", "GET a.test:443 /docs/%2e%2E/admin", RuleUncheckable},
		{"a.test/docs/*", "", "GET a.test:443 /docs/..%2fadmin", RuleUncheckable},
		{"a.test/docs/*", "", "GET a.test:443 /docs/..%5cadmin", RuleUncheckable},
		{"a.test/docs/*", "", "GET a.test:443 /docs/..;/admin", RuleUncheckable},
		{"a.test/docs/*", "", "GET a.test:443 /docs/%252e%252e/admin", RuleUncheckable},
		{"a.test/docs/*", "", "GET a.test:443 /docs/%c0%ae%c0%ae/admin", RuleUncheckable},
		{"a.test", "", "GET a.test:443 /docs/../admin", ""},
		{"a.test", "a.test/admin/*", "GET a.test:443 //ADMIN;x/users", "a.test/admin/*"},
		{"a.test", "a.test/admin/*", "GET a.test:443 /admin", "a.test/admin/*"},
		{"a.test", "a.test/admin/*", "GET a.test:443 /administer", ""},
		{"a.test", "a.test/.git*", "GET a.test:443 /.gitignore", "a.test/.git*"},
		{"*", "DELETE *", "delete a.test:443 /", "DELETE *"},
	} {
		request := strings.Fields(c.request)
		got := matcher(t, Policy{Allow: list(c.allow), Deny: list(c.deny)}).Request(target(request[1]), request[0], request[2])
		if got.Allowed != (c.refusedBy == "") || !got.Allowed && got.Rule != c.refusedBy {
			t.Errorf("%+v: %+v", c, got)
		}
	}
}

func TestBadRulesAreNamed(t *testing.T) {
	for text, hint := range map[string]string{
		"": "1 to 253", "https://a.test": "scheme", "a.test:0": "port", "a.test:": "port", "a.test:70000": "port", "a.test:9-8": "port",
		"a.*.test": "wildcard", "*a.test": "wildcard", "get a.test": "upper case", "a.test b.test": "methods", "a..test": "1 to 63",
		"bücher.test": "xn--", "10.0.0.0/33": "CIDR", "010.0.0.1": "CIDR", "2130706433": "CIDR", "0x7f.0x1": "number",
		"a.test/x/*/y": "one *", "a.test/x?y": "query", "a.test/../x": "dot segment",
	} {
		err := Policy{Deny: []string{text}}.Validate()
		if fault.CodeOf(err) != fault.Invalid || !strings.Contains(err.Error(), strconv.Quote(text)) || !strings.Contains(err.Error(), hint) {
			t.Errorf("%q: %v, want a word of %q", text, err, hint)
		}
	}
	for _, c := range []Credential{{Host: "*", Secret: "s"}, {Host: "a.test"}, {Host: "a.test/x", Secret: "s"}, {Host: "a.test", Secret: "s", Env: "A=B"}} {
		if (Policy{Credentials: []Credential{c}}).Validate() == nil {
			t.Errorf("%+v is accepted", c)
		}
	}
}

func TestCredentialsAllowTheirHostButLiftNoLimit(t *testing.T) {
	p := Policy{Credentials: []Credential{{Host: "a.test", Secret: "s"}}, Headers: []HeaderRule{{Host: "b.test", Secret: "h"}}}
	if m := matcher(t, p); !m.Request(target("a.test:443"), "POST", "/").Allowed || m.Connection(target("b.test:443")).Allowed {
		t.Error("a credential must allow its host, and a header rule must not")
	}
	claimed := Target{Name: "a.test", Addr: netip.MustParseAddr("203.0.113.9"), Port: 443, Direct: true}
	if got, _ := matcher(t, p).Injections(claimed); got != nil {
		t.Errorf("a claimed name gets %v", got)
	}
	p.Allow = []string{"GET a.test"}
	if matcher(t, p).Request(target("a.test:443"), "POST", "/").Allowed {
		t.Error("a credential lifted the limit on its host")
	}
}

func TestTheClosestHeaderRuleWins(t *testing.T) {
	m := matcher(t, Policy{Headers: []HeaderRule{{"*.b.a.test", "long"}, {"x.b.a.test", "exact"}, {"*.a.test", "short"}}})
	for host, want := range map[string]string{"x.b.a.test:443": "exact", "y.b.a.test:443": "long", "b.a.test:443": "short"} {
		if _, got := m.Injections(target(host)); len(got) != 1 || got[0].Secret != want {
			t.Errorf("%s: %v, want %s", host, got, want)
		}
	}
}

func TestNarrow(t *testing.T) {
	pool := Policy{
		Allow: list("*.a.test:443|10.0.0.0/8|GET b.test/x/*|PUT b.test/x/*"), Deny: list("no.a.test"), Inspect: true,
		Credentials: []Credential{{Host: "c.test", Secret: "s"}},
	}
	for _, text := range list("x.a.test:443|*.x.a.test:443|10.1.0.0/16:22|GET,PUT b.test/x/y|c.test") {
		if _, err := Narrow(pool, Request{Allow: []string{text}}); err != nil {
			t.Errorf("%s: %v", text, err)
		}
	}
	for _, text := range list("*|x.a.test|a.test:443|no.a.test:443|10.0.0.0/7|b.test/x/y|GET b.test/x*|pypi") {
		if _, err := Narrow(pool, Request{Allow: []string{text}}); fault.CodeOf(err) != fault.Forbidden || !strings.Contains(err.Error(), text) {
			t.Errorf("%s: %v", text, err)
		}
	}
	if _, err := Narrow(pool, Request{Credentials: []Credential{{Host: "d.test", Secret: "s"}}}); fault.CodeOf(err) != fault.Forbidden {
		t.Errorf("a credential for another host: %v", err)
	}
	if got, err := Narrow(pool, Request{}); err != nil || !reflect.DeepEqual(got, pool) {
		t.Errorf("an empty request gives %+v, %v", got, err)
	}
	if got, err := Narrow(pool, Request{Allow: []string{}}); err != nil || !got.Inspect || matcher(t, got).Name("c.test").Allowed {
		t.Errorf("a request for nothing gives %+v, %v", got, err)
	}
}
