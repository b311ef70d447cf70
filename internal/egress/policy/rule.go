package policy

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/httpmatch"
)

const maxRuleLength = 1024

type rule struct {
	httpmatch.Host
	text    string   // as written, or the name of its preset
	methods []string // nil matches all
	path    pathPattern
}

func parseRules(texts []string) ([]rule, error) {
	var rules []rule
	for _, text := range texts {
		expansion, isPreset := presets[text]
		if !isPreset {
			expansion = []string{text}
		}
		for _, one := range expansion {
			r, err := parseRule(one)
			if err != nil {
				return nil, fault.New(fault.Invalid, "egress rule %.100q: %v", text, err)
			}
			r.text = text
			rules = append(rules, r)
		}
	}
	return rules, nil
}

var (
	methodList = regexp.MustCompile(`^[A-Z][A-Z-]*(,[A-Z][A-Z-]*)*$`)
	// ruleParts splits a rule into host, ports and path. Digits after an IPv4 address and a slash are a prefix length.
	ruleParts = regexp.MustCompile(`^(\[[^\]]*\]|[0-9.]+/[0-9]+|[^:/]*)(?::([^/]*))?(/.*)?$`)
)

func parseRule(text string) (r rule, err error) {
	r.text = text
	if len(text) > maxRuleLength {
		return r, fmt.Errorf("a rule has at most %d characters", maxRuleLength)
	}
	if methods, rest, found := strings.Cut(text, " "); found {
		if !methodList.MatchString(methods) || strings.Contains(rest, " ") {
			return r, errors.New(`methods come first, in upper case, as in "GET,HEAD example.com/docs/*"`)
		}
		r.methods, text = strings.Split(methods, ","), rest
	}
	if strings.Contains(text, "://") && strings.Index(text, "://") == strings.Index(text, "/")-1 {
		return r, errors.New(`leave out the scheme, as in "example.com:443"`)
	}
	if _, err = httpmatch.ParseRange(text); err == nil { // IPv6 needs no brackets when it stands alone
		r.Host, err = httpmatch.ParseHost(text)
		return r, err
	}
	parts := ruleParts.FindStringSubmatchIndex(text)
	if parts == nil {
		return r, errors.New("want [METHODS ]HOST[:PORT][/PATH]")
	}
	r.Host, err = httpmatch.ParseHost(text[parts[2]:parts[3]])
	if err == nil && parts[4] >= 0 {
		r.Host, err = r.ParsePorts(text[parts[4]:parts[5]])
	}
	if err == nil && parts[6] >= 0 {
		r.path, err = parsePathPattern(text[parts[6]:parts[7]])
	}
	return r, err
}

// ParseHosts parses a rule that names only hosts. It reports false for a preset, and for a rule with methods, ports or a path.
func ParseHosts(text string) (httpmatch.Host, bool) {
	r, err := parseRule(text)
	return r.Host, err == nil && presets[text] == nil && !r.limited() && r.EveryPort()
}

// limited reports whether the rule can be judged only by reading HTTP requests.
func (r rule) limited() bool { return r.methods != nil || !r.path.any() }

// grants reports whether the rule names what the guest asked for. A name claimed on a direct connection earns nothing.
func (r rule) grants(t Target) bool {
	return r.HasPort(t.Port) && (t.Direct && r.HasAddr(t.Addr) || !t.Direct && r.HasName(t.Name))
}

// touches reports whether the rule names either the target's name or its address.
func (r rule) touches(t Target) bool {
	return r.HasPort(t.Port) && (r.HasName(t.Name) || r.HasAddr(t.Addr))
}

// covers reports whether r matches all that other does.
func (r rule) covers(other rule) bool {
	foreign := func(method string) bool { return !slices.Contains(r.methods, method) }
	return r.Covers(other.Host) && r.path.covers(other.path) &&
		(r.methods == nil || other.methods != nil && !slices.ContainsFunc(other.methods, foreign))
}

// anyOverlaps reports whether some rule has a host and port in common with host.
func anyOverlaps(rules []rule, host httpmatch.Host) bool {
	return slices.ContainsFunc(rules, func(r rule) bool { return r.Overlaps(host) })
}

// pathPattern is one path, or with prefix set every path that starts so. The zero pattern matches all.
type pathPattern struct {
	httpmatch.Path
	prefix bool
}

func parsePathPattern(text string) (pathPattern, error) {
	text, prefix := strings.CutSuffix(text, "*")
	if strings.ContainsAny(text, "*?#") || strings.ContainsFunc(text, func(r rune) bool { return r > '~' }) {
		return pathPattern{}, errors.New("a path is percent-encoded, has no query, and may have one * at its end; write any other as %2A")
	}
	if !prefix {
		p, err := httpmatch.ReadPath(text)
		return pathPattern{Path: p}, err
	}
	// A prefix may stop inside a segment, as "/.git*" or "/v1.*" do, so it is read with more to follow.
	p, err := httpmatch.ReadPath(text + "x")
	p.Strict, p.Loose = strings.TrimSuffix(p.Strict, "x"), strings.TrimSuffix(p.Loose, "x/")
	return pathPattern{Path: p, prefix: true}, err
}

func (p pathPattern) any() bool { return p.Strict == "" }

func (p pathPattern) allows(request httpmatch.Path) bool {
	return p.any() || request.Strict == p.Strict || p.prefix && strings.HasPrefix(request.Strict, p.Strict)
}

func (p pathPattern) denies(request httpmatch.Path) bool {
	return p.allows(request) || request.Loose == p.Loose || p.prefix && strings.HasPrefix(request.Loose, p.Loose)
}

func (p pathPattern) covers(other pathPattern) bool {
	return p.any() || !other.any() && p.allows(other.Path) && (p.prefix || !other.prefix)
}
