// Package learn turns a sandbox's egress log into a policy, and writes that as HCL.
package learn

import (
	"cmp"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"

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
		// Only now, since a credential whose host has no rule would allow all of that host.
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
