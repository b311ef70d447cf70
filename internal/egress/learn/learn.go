// Package learn turns a sandbox's egress log into a policy, and writes that as HCL.
package learn

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/hcl/v2/hclwrite"
	"github.com/zclconf/go-cty/cty"

	"github.com/yurt-sandbox/yurt/internal/egress/audit"
	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/httpmatch"
)

// Policy returns a policy that allows the connections and requests that were allowed, and no others.
// Where the gateway could read all of a host's requests, its rules have their methods and paths.
// leftOut counts those that no rule can name exactly, or for which the policy has no room.
func Policy(decisions []audit.Decision) (learned policy.Policy, leftOut int) {
	sent := slices.DeleteFunc(slices.Clone(decisions), func(d audit.Decision) bool { return !d.Sent() })
	hostOf := func(d audit.Decision) string { return net.JoinHostPort(d.Host, strconv.Itoa(d.Port)) }
	unread := map[string]bool{}
	for _, d := range sent {
		if d.Protocol == audit.TCP || d.Protocol == audit.TLS {
			unread[hostOf(d)] = true
		}
	}
	methodsAt := map[string][]string{} // by host and path
	for _, d := range sent {
		host := hostOf(d)
		place, methods := host, []string(nil)
		if !unread[host] {
			path, err := httpmatch.ReadPath(d.Path)
			if err != nil || d.PathIsCut() || strings.Contains(d.Method, ",") {
				leftOut += max(1, d.Omitted)
				continue
			}
			place += path.Strict
			methods = with(methodsAt[place], d.Method)
		}
		_, known := methodsAt[place]
		alone := policy.Policy{Allow: []string{ruleText(methods, place)}}
		if alone.Validate() != nil || !known && len(methodsAt) == policy.MaxRules {
			leftOut += max(1, d.Omitted)
			continue
		}
		methodsAt[place] = methods
		// Credentials come after the rules, since a credential whose host has no rule would allow all of that host.
		for _, secret := range d.Secrets {
			if secret == d.HeaderSet {
				learned.Headers = with(learned.Headers, policy.HeaderRule{Host: host, Secret: secret})
			} else {
				learned.Credentials = with(learned.Credentials, policy.Credential{Host: host, Secret: secret, Env: d.Env[secret]})
			}
		}
	}
	for _, place := range slices.Sorted(maps.Keys(methodsAt)) {
		learned.Allow = append(learned.Allow, ruleText(methodsAt[place], place))
	}
	slices.SortFunc(learned.Credentials, func(a, b policy.Credential) int {
		return cmp.Or(strings.Compare(a.Host, b.Host), strings.Compare(a.Secret, b.Secret))
	})
	return learned, leftOut
}

func with[T comparable](set []T, item T) []T {
	if slices.Contains(set, item) {
		return set
	}
	return append(set, item)
}

func ruleText(methods []string, place string) string {
	if len(methods) == 0 {
		return place
	}
	return strings.Join(slices.Sorted(slices.Values(methods)), ",") + " " + place
}

// HCL returns a policy as the egress block of a task's config. A job cannot hold header rules, so they are left out.
func HCL(p policy.Policy) string {
	var out strings.Builder
	out.WriteString("egress {\n")
	writeList(&out, "allow", p.Allow)
	if len(p.Deny) > 0 {
		writeList(&out, "deny", p.Deny)
	}
	if p.Inspect {
		out.WriteString("inspect = true\n")
	}
	for _, c := range p.Credentials {
		fmt.Fprintf(&out, "\ncredential {\nhost = %s\nsecret = %s\n", quote(c.Host), quote(c.Secret))
		if c.Env != "" {
			fmt.Fprintf(&out, "env = %s\n", quote(c.Env))
		}
		out.WriteString("}\n")
	}
	out.WriteString("}\n")
	return string(hclwrite.Format([]byte(out.String())))
}

func writeList(out *strings.Builder, name string, rules []string) {
	if len(rules) == 0 {
		fmt.Fprintf(out, "%s = []\n", name)
		return
	}
	fmt.Fprintf(out, "%s = [\n", name)
	for _, text := range rules {
		fmt.Fprintf(out, "%s,\n", quote(text))
	}
	out.WriteString("]\n")
}

// quote also escapes HCL's "${" and "%{", since a guest chose the paths in a learned policy.
func quote(text string) []byte { return hclwrite.TokensForValue(cty.StringVal(text)).Bytes() }
