package policy

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/yurt-sandbox/yurt/internal/egress/audit"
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
		"a count of requests":        {counter(audit.HTTPS, "a.test", 443), nil},
		"a count of connections":     {counter(audit.TLS, "a.test", 443), []string{"a.test:443"}},
		"a count that names no host": {counter(audit.TLS, "", 0), nil},
	} {
		got, leftOut := Learn([]audit.Decision{c.seen})
		if !slices.Equal(got.Allow, c.want) || leftOut != 1-len(c.want) || c.want == nil && len(got.Credentials) > 0 {
			t.Errorf("%s: %+v, with %d left out", name, got, leftOut)
		}
	}

	var many []audit.Decision
	for i := range maxRules + 5 {
		many = append(many, request("GET", "/items/"+strconv.Itoa(i)))
	}
	got, leftOut := Learn(many)
	if len(got.Allow) != maxRules || leftOut != 5 || matcher(t, got).Request(target("a.test:443"), "GET", "/items/other").Allowed {
		t.Errorf("%d rules, with %d left out", len(got.Allow), leftOut)
	}
}
