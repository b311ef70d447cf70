package policy

import (
	"cmp"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/yurt-sandbox/yurt/internal/egress/audit"
)

// maxLearnedPaths is how many paths of one host are listed before their directories are listed instead.
const maxLearnedPaths = 16

// Learn returns the narrowest policy that allows every connection and request that was allowed.
// Where the gateway could read all of a host's requests, its rules have their methods and paths.
func Learn(decisions []audit.Decision) Policy {
	var learned Policy
	requests := map[string]methodsByPath{}
	opaque := map[string]bool{}
	for _, d := range decisions {
		// A counter has no paths, so it gives a rule only for traffic whose lines would have had none.
		if !d.Sent() || d.Omitted > 0 && (d.Host == "" || d.Protocol == audit.HTTP || d.Protocol == audit.HTTPS) {
			continue
		}
		host := net.JoinHostPort(d.Host, strconv.Itoa(d.Port))
		if requests[host] == nil {
			requests[host] = methodsByPath{}
		}
		if pattern, ok := patternFor(d); ok {
			requests[host].add(pattern, d.Method)
		} else {
			opaque[host] = true
		}
		for _, secret := range d.Secrets {
			if secret == d.HeaderSet {
				learned.Headers = union(learned.Headers, []HeaderRule{{Host: host, Secret: secret}})
			} else {
				learned.Credentials = union(learned.Credentials, []Credential{{Host: host, Secret: secret, Env: d.Env[secret]}})
			}
		}
	}
	for _, host := range slices.Sorted(maps.Keys(requests)) {
		if opaque[host] {
			learned.Allow = append(learned.Allow, host)
			continue
		}
		paths := requests[host].shortened()
		for _, pattern := range slices.Sorted(maps.Keys(paths)) {
			methods := slices.Sorted(slices.Values(paths[pattern]))
			learned.Allow = append(learned.Allow, strings.Join(methods, ",")+" "+host+pattern)
		}
	}
	slices.SortFunc(learned.Credentials, func(a, b Credential) int {
		return cmp.Or(strings.Compare(a.Host, b.Host), strings.Compare(a.Secret, b.Secret))
	})
	return learned
}

// patternFor returns the path of a rule that allows the request, if a rule can say it.
func patternFor(d audit.Decision) (string, bool) {
	pattern := d.Path
	if before, _, cut := strings.Cut(pattern, "*"); cut {
		pattern = before[:strings.LastIndexByte(before, '/')+1] + "*"
	}
	r, err := parseRule(d.Method + " host" + pattern)
	if err != nil || len(r.methods) != 1 || r.path.any() {
		return "", false
	}
	if r.path.prefix {
		return r.path.Strict + "*", true
	}
	return r.path.Strict, true
}

type methodsByPath map[string][]string

func (m methodsByPath) add(pattern string, methods ...string) {
	m[pattern] = union(m[pattern], methods)
}

// shortened puts directories in the place of the deepest paths until few enough are left.
func (m methodsByPath) shortened() methodsByPath {
	depth := 0
	for pattern := range m {
		depth = max(depth, strings.Count(pattern, "/"))
	}
	for ; len(m) > maxLearnedPaths; depth-- {
		shorter := methodsByPath{}
		for pattern, methods := range m {
			if segments := strings.SplitAfter(pattern, "/"); len(segments) > depth {
				pattern = strings.Join(segments[:depth], "") + "*"
			}
			shorter.add(pattern, methods...)
		}
		m = shorter
	}
	return m
}
