package learn

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/yurt-sandbox/yurt/internal/egress/audit"
	"github.com/yurt-sandbox/yurt/internal/egress/policy"
)

func TestLearnLeavesOutWhatItCannotNameExactly(t *testing.T) {
	request := func(method, path string) audit.Decision {
		return audit.Decision{Verdict: audit.Allow, Protocol: audit.HTTPS, Host: "a.test", Port: 443, Method: method, Path: path, Secrets: []string{"key"}}
	}
	counter := func(protocol audit.Protocol, host string, port int) audit.Decision {
		return audit.Decision{Verdict: audit.Allow, Protocol: protocol, Host: host, Port: port, Omitted: 1}
	}
	for name, c := range map[string]struct {
		seen audit.Decision
		want []string
	}{
		"a star":                     {request("GET", "/x*"), []string{"GET a.test:443/x%2A"}},
		"a path that was cut":        {request("GET", "/"+strings.Repeat("p", 511)+"*"), nil},
		"a dot segment":              {request("GET", "/a/../b"), nil},
		"no path":                    {request("OPTIONS", "*"), nil},
		"an odd method":              {request("get", "/"), nil},
		"no method":                  {request("", "/"), nil},
		"a method with a space":      {request("GET b.test", "/"), nil},
		"two methods":                {request("GET,PUT", "/"), nil},
		"a count of requests":        {counter(audit.HTTPS, "a.test", 443), nil},
		"a count of connections":     {counter(audit.TLS, "a.test", 443), []string{"a.test:443"}},
		"a count that names no host": {counter(audit.TLS, "", 0), nil},
	} {
		got, leftOut := Policy([]audit.Decision{c.seen})
		if !slices.Equal(got.Allow, c.want) || leftOut != 1-len(c.want) || c.want == nil && len(got.Credentials) > 0 {
			t.Errorf("%s: %+v, with %d left out", name, got, leftOut)
		}
	}

	var many []audit.Decision
	for i := range policy.MaxRules + 5 {
		many = append(many, request("GET", "/items/"+strconv.Itoa(i)))
	}
	got, leftOut := Policy(many)
	if len(got.Allow) != policy.MaxRules || leftOut != 5 || matcher(t, got).Request(target("a.test", 443), "GET", "/items/other").Allowed {
		t.Errorf("%d rules, with %d left out", len(got.Allow), leftOut)
	}
}

func TestLearnedHCL(t *testing.T) {
	decisions := []audit.Decision{
		{Verdict: audit.Allow, Protocol: audit.DNS, Host: "unused.test"},
		{Verdict: audit.Deny, Protocol: audit.TCP, Host: "denied.test", Port: 80},
		{Verdict: audit.Allow, Protocol: audit.TCP, Host: "git.test", Port: 22},
		{Verdict: audit.Allow, Protocol: audit.HTTP, Host: "web.test", Port: 80, Method: "GET", Path: "/${x}"},
	}
	for i := range 2 {
		decisions = append(decisions, audit.Decision{
			Verdict: audit.Allow, Protocol: audit.HTTPS, Host: "api.test", Port: 443, Method: "PUT", Path: "/v1/items/" + strconv.Itoa(i),
			Secrets: []string{"key"}, Env: map[string]string{"key": "KEY"},
		})
	}
	const want = `egress {
  allow = [
    "PUT api.test:443/v1/items/0",
    "PUT api.test:443/v1/items/1",
    "git.test:22",
    "GET web.test:80/$${x}",
  ]

  credential {
    host   = "api.test:443"
    secret = "key"
    env    = "KEY"
  }
}
`
	if got, leftOut := Policy(decisions); HCL(got) != want || leftOut != 0 {
		t.Errorf("left out %d, and got\n%swant\n%s", leftOut, HCL(got), want)
	}
}

func TestALearnedPolicyAllowsWhatWasDoneAndNothingElse(t *testing.T) {
	someDecision := rapid.Custom(func(t *rapid.T) audit.Decision {
		return audit.Decision{
			Verdict: audit.Allow, Protocol: audit.HTTPS, Host: pick(t, "a.test", "a.test", "203.0.113.7"), Port: 443,
			Method: pick(t, "GET", "PUT"), Path: rapid.StringMatching(`(/(a|b|c|d|%41|%2f|x\*y|x\*|\*|;p)){1,4}/?`).Draw(t, "path"),
		}
	})
	rapid.Check(t, func(t *rapid.T) {
		decisions := rapid.SliceOfN(someDecision, rapid.IntRange(0, 60).Draw(t, "least"), 80).Draw(t, "decisions")
		learned, _ := Policy(decisions)
		m, other := matcher(t, learned), someDecision.Draw(t, "other")
		seen := slices.ContainsFunc(decisions, func(d audit.Decision) bool {
			return d.Host == other.Host && d.Method == other.Method && d.Path == other.Path
		})
		if m.Request(target(other.Host, 443), other.Method, other.Path).Allowed != seen {
			t.Fatalf("%+v was seen: %v, and the policy is %v", other, seen, learned.Allow)
		}
		for _, d := range decisions {
			if !m.Request(target(d.Host, 443), d.Method, d.Path).Allowed {
				t.Fatalf("%+v is refused", d)
			}
			if m.Request(target(d.Host, 443), "POST", d.Path).Allowed || m.Connection(target(d.Host, 80)).Allowed || m.Name("b.test").Allowed {
				t.Fatalf("more than %+v is allowed", d)
			}
		}
	})
}

func pick(t *rapid.T, choices ...string) string { return rapid.SampledFrom(choices).Draw(t, "") }

func matcher(t interface{ Fatalf(string, ...any) }, p policy.Policy) *policy.Matcher {
	m, err := policy.NewMatcher(p, p)
	if err != nil {
		t.Fatalf("%+v: %v", p, err)
	}
	return m
}

func target(host string, port uint16) policy.Target {
	if addr, err := netip.ParseAddr(host); err == nil {
		return policy.Target{Addr: addr, Port: port, Direct: true}
	}
	return policy.Target{Name: host, Port: port}
}
