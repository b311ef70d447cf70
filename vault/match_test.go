package vault

import (
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/yurt-sandbox/yurt/internal/egress/policy"
)

// Secrets and policies share a matcher but take different patterns. Both are stored, so neither may stop loading or match more.
func TestWhatAHostPatternMeansToASecretAndToAPolicy(t *testing.T) {
	const refused, nothing = "refused", ""
	targets := []string{"k.test:443", "k.test:8443", "x.k.test:443", "192.0.2.1:443", "192.0.2.2:443"}
	for _, c := range []struct{ pattern, secret, policy string }{
		{"K.test.", "k.test:443 k.test:8443", "k.test:443 k.test:8443"},
		{"k.test:0443", "k.test:443", "k.test:443"},
		{"*.k.test", "x.k.test:443", "x.k.test:443"},
		{"[192.0.2.1]:443", "192.0.2.1:443", "192.0.2.1:443"},
		{"2001:db8::1", nothing, nothing},
		{"k.test..", refused, refused},
		{"k.test:", refused, refused},
		{"10.1:0", refused, refused},

		{"::ffff:192.0.2.1", nothing, "192.0.2.1:443"},
		{"[::ffff:c000:201]:443", nothing, "192.0.2.1:443"},

		{"*", refused, strings.Join(targets, " ")},
		{"*:8443", refused, "k.test:8443"},
		{"192.0.2.0/24", refused, "192.0.2.1:443 192.0.2.2:443"},
		{"192.0.2.1/32", refused, "192.0.2.1:443"},
		{"[192.0.2.1]", refused, "192.0.2.1:443"},
		{"k.test:443-443", refused, "k.test:443"},
		{"k.test:1-65535", refused, "k.test:443 k.test:8443"},

		{"[k.test]:443", "k.test:443", refused},
		{"[*.k.test]:443", "x.k.test:443", refused},
		{"\u212a.test:443", "k.test:443", refused}, // the Kelvin sign
		{"192.0.2.1.", "192.0.2.1:443", refused},
		{"*.2.1", nothing, refused},
		{"192.0.513", nothing, refused},
		{"192.000.002.001", nothing, refused},
		{"0xc0000201:443", nothing, refused},
		{"fe80::1%eth0", nothing, refused},
		{strings.Repeat("k", 64) + ".test", nothing, refused},
	} {
		matches := func(err error, match func(target string) bool) string {
			if err != nil {
				return refused
			}
			return strings.Join(slices.DeleteFunc(slices.Clone(targets), func(target string) bool { return !match(target) }), " ")
		}
		b := Binding{Hosts: []string{c.pattern}}
		if got := matches(b.Validate(), func(target string) bool {
			permitted := b.check("s", &http.Request{URL: &url.URL{Host: target}}) == nil
			if err := (&Secret{bindings: []Binding{b}}).CheckHost(target); (err == nil) != permitted {
				t.Errorf("%q: a credential for %s gives %v, unlike a request", c.pattern, target, err)
			}
			return permitted
		}); got != c.secret {
			t.Errorf("a secret's %q: got %q, want %q", c.pattern, got, c.secret)
		}
		m, err := policy.NewMatcher(policy.Policy{Allow: []string{"*"}}, policy.Policy{Allow: []string{c.pattern}})
		if got := matches(err, func(target string) bool {
			if to, err := netip.ParseAddrPort(target); err == nil {
				return m.Connection(policy.Target{Addr: to.Addr(), Port: to.Port(), Direct: true}).Allowed
			}
			name, port, _ := strings.Cut(target, ":")
			return m.Connection(policy.Target{Name: name, Port: map[string]uint16{"443": 443, "8443": 8443}[port]}).Allowed
		}); got != c.policy {
			t.Errorf("a policy's %q: got %q, want %q", c.pattern, got, c.policy)
		}
	}
}
