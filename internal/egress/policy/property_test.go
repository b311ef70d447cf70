package policy

import (
	"net/netip"
	"net/url"
	gopath "path"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/yurt-sandbox/yurt/internal/httpmatch"
)

// The world is small, so that rules and requests meet often.
var (
	someRule = rapid.Custom(func(t *rapid.T) string {
		return pick(t, "", "", "GET ", "GET,PUT ") +
			pick(t, "*", "a.test", "x.a.test", "*.a.test", "*.test", "b.test", "203.0.113.0/24", "203.0.113.7") +
			pick(t, "", "", ":443", ":80-443") + pick(t, "", "", "/x", "/x/*", "/x*", "/*")
	})
	somePolicy = rapid.Custom(func(t *rapid.T) Policy {
		p := Policy{Allow: rapid.SliceOfN(someRule, 0, 5).Draw(t, "allow"), Deny: rapid.SliceOfN(someRule, 0, 2).Draw(t, "deny")}
		if host := pick(t, "", "", "a.test", "b.test:443"); host != "" {
			p.Credentials = []Credential{{Host: host, Secret: "s"}}
		}
		return p
	})
)

func pick(t *rapid.T, choices ...string) string { return rapid.SampledFrom(choices).Draw(t, "") }

func everyRequest(visit func(to Target, method, path string)) {
	for _, host := range list("a.test|x.a.test|y.x.a.test|b.test|c.example|203.0.113.7|203.0.113.8|198.51.100.1") {
		for _, port := range list(":22|:80|:443") {
			for _, method := range list("GET|PUT|POST") {
				for _, path := range list("/|/x|/x/y|/xy|/X//y|/x/../z") {
					visit(target(host+port), method, path)
				}
			}
		}
	}
}

func TestOrderOfRulesDoesNotMatter(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p := somePolicy.Draw(t, "policy")
		shuffled := p
		shuffled.Allow, shuffled.Deny = rapid.Permutation(p.Allow).Draw(t, "allow"), rapid.Permutation(p.Deny).Draw(t, "deny")
		one, other := matcher(t, p), matcher(t, shuffled)
		everyRequest(func(to Target, method, path string) {
			if one.Request(to, method, path).Allowed != other.Request(to, method, path).Allowed {
				t.Fatalf("they differ on %s %v %s", method, to, path)
			}
		})
	})
}

func TestEachStageAdmitsWhatTheNextAllows(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := matcher(t, somePolicy.Draw(t, "policy"))
		everyRequest(func(to Target, method, path string) {
			connection, request := m.Connection(to), m.Request(to, method, path)
			if request.Allowed && !connection.Allowed || connection.Allowed && !to.Direct && !m.Name(to.Name).Allowed {
				t.Fatalf("%s %v %s is allowed but cannot be reached", method, to, path)
			}
			if other := (Target{Name: "x.a.test", Addr: to.Addr, Port: to.Port}); m.AnyName(to) && !to.Direct && !m.Request(other, method, path).Allowed {
				t.Fatalf("any name may be asked for at %v, but %s %v %s is refused", to, method, other, path)
			}
		})
	})
}

func TestADenyRuleRefusesAllThatItWouldAllow(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p, extra := somePolicy.Draw(t, "policy"), someRule.Draw(t, "rule")
		before, alone := matcher(t, p), matcher(t, Policy{Allow: []string{extra}})
		p.Deny = append(p.Deny, extra)
		after := matcher(t, p)
		everyRequest(func(to Target, method, path string) {
			if after.Request(to, method, path).Allowed && (alone.Request(to, method, path).Allowed || !before.Request(to, method, path).Allowed) {
				t.Fatalf("%s %v %s passes", method, to, path)
			}
		})
	})
}

func TestARequestNeverWidensItsPool(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		pool, asked := somePolicy.Draw(t, "pool"), somePolicy.Draw(t, "request")
		limit := matcher(t, pool)
		enforced, _ := NewMatcher(pool, asked) // even without Narrow
		var accepted []string
		for _, text := range asked.Allow {
			if _, err := Narrow(pool, Request{Allow: []string{text}}); err == nil {
				accepted = append(accepted, text)
			}
		}
		narrowed := matcher(t, Policy{Allow: accepted, Deny: pool.Deny})
		everyRequest(func(to Target, method, path string) {
			if !limit.Request(to, method, path).Allowed && (enforced.Request(to, method, path).Allowed || narrowed.Request(to, method, path).Allowed) {
				t.Fatalf("%s %v %s passes, and the pool refuses it", method, to, path)
			}
		})
	})
}

func FuzzMatcher(f *testing.F) {
	f.Add("GET,PUT *.a.test:80-443/x/*", "X.a.test.", "/x/%2e%2e/y")
	f.Add("[2001:db8::/32]:443", "a.test", "/public/a%2Fb;c")
	f.Add("203.0.113.0/24/x", "0x7f.1", `/public/..\secret`)
	confined := matcher(f, Policy{Allow: []string{"a.test/public/*"}})
	f.Fuzz(func(t *testing.T, text, host, path string) {
		if confined.Request(target("a.test:443"), "GET", path).Allowed {
			// However often a server decodes, and whichever slash it honours, it stays in the directory.
			for served, err := path, error(nil); err == nil; {
				if clean := gopath.Clean(strings.ReplaceAll(served, `\`, "/")); served != path && !strings.HasPrefix(clean+"/", "/public/") {
					t.Fatalf("%q is allowed, and can mean %q", path, clean)
				}
				before := served
				if served, err = url.PathUnescape(served + "/"); served == before+"/" && before != path {
					break
				}
			}
		}
		name, err := httpmatch.NormalName(host)
		if err != nil {
			return
		}
		if again, err := httpmatch.NormalName(name); err != nil || again != name {
			t.Fatalf("%q is %q, and then %q, %v", host, name, again, err)
		}
		if _, err := netip.ParseAddr(name); err == nil {
			t.Fatalf("the name %q is an address", name)
		}
		both := Policy{Allow: []string{text}, Deny: []string{text}}
		if both.Validate() != nil {
			return
		}
		if matcher(t, both).Request(target(name+":443"), "GET", path).Allowed {
			t.Fatalf("%q is both allowed and denied, and %s%s passes", text, name, path)
		}
		if _, err := Narrow(Policy{Allow: both.Allow}, Request{Allow: both.Allow}); err != nil {
			t.Fatalf("%q is wider than itself: %v", text, err)
		}
	})
}
