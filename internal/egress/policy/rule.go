package policy

import (
	"errors"
	"fmt"
	"math"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/yurt-sandbox/yurt/internal/fault"
)

const maxRuleLength = 1024

type hostKind int

const (
	anyHost hostKind = iota
	exactName
	subdomains
	addressRange
)

type rule struct {
	text      string // as written, or the name of its preset
	kind      hostKind
	name      string // for subdomains, it starts with the dot
	prefix    netip.Prefix
	low, high uint16
	methods   []string // nil matches all
	path      pathPattern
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

func parseRule(text string) (rule, error) {
	r := rule{text: text, low: 1, high: math.MaxUint16}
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
	if prefix, err := parseRange(text); err == nil { // IPv6 needs no brackets when it stands alone
		r.kind, r.prefix = addressRange, prefix
		return r, nil
	}
	parts := ruleParts.FindStringSubmatchIndex(text)
	if parts == nil {
		return r, errors.New("want [METHODS ]HOST[:PORT][/PATH]")
	}
	err := r.parseHost(text[parts[2]:parts[3]])
	if err == nil && parts[4] >= 0 {
		err = r.parsePorts(text[parts[4]:parts[5]])
	}
	if err == nil && parts[6] >= 0 {
		r.path, err = parsePathPattern(text[parts[6]:parts[7]])
	}
	return r, err
}

func (r *rule) parseHost(host string) (err error) {
	switch parent, wild := strings.CutPrefix(host, "*."); {
	case host == "*":
		r.kind = anyHost
	case strings.HasPrefix(host, "[") || host != "" && strings.Trim(host, "0123456789./") == "":
		r.kind = addressRange
		r.prefix, err = parseRange(strings.TrimSuffix(strings.TrimPrefix(host, "["), "]"))
	case strings.Contains(parent, "*"):
		err = errors.New(`a wildcard is "*" alone or at the start, as in "*.example.com"`)
	case wild:
		parent, err = NormalName(parent)
		r.kind, r.name = subdomains, "."+parent
	default:
		r.kind = exactName
		r.name, err = NormalName(host)
	}
	return err
}

// parseRange reads an address or a CIDR range.
func parseRange(text string) (netip.Prefix, error) {
	prefix, err := netip.ParsePrefix(text)
	if addr, addrErr := netip.ParseAddr(text); addrErr == nil && addr.Zone() == "" {
		prefix, err = netip.PrefixFrom(addr, addr.BitLen()), nil
	}
	if err != nil {
		return prefix, errors.New("not an address or a CIDR range")
	}
	if prefix.Addr().Is4In6() && prefix.Bits() >= 96 {
		prefix = netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-96)
	}
	return prefix.Masked(), nil
}

func (r *rule) parsePorts(text string) error {
	first, last, isRange := strings.Cut(text, "-")
	if !isRange {
		last = first
	}
	low, lowErr := strconv.ParseUint(first, 10, 16)
	high, highErr := strconv.ParseUint(last, 10, 16)
	if lowErr != nil || highErr != nil || low == 0 || low > high {
		return errors.New("a port is a number from 1 to 65535, or a range such as 8000-8999")
	}
	r.low, r.high = uint16(low), uint16(high)
	return nil
}

// limited reports whether the rule can be judged only by reading HTTP requests.
func (r rule) limited() bool { return r.methods != nil || !r.path.any() }

func (r rule) everyPort() bool { return r.low == 1 && r.high == math.MaxUint16 }

func (r rule) hasPort(port uint16) bool { return r.low <= port && port <= r.high }

// orHTTPS narrows a credential's host that names no port to the port that it most likely means.
func (r rule) orHTTPS() rule {
	if r.everyPort() {
		r.low, r.high = 443, 443
	}
	return r
}

func (r rule) hasName(name string) bool {
	return r.kind == anyHost || r.kind == exactName && name == r.name || r.kind == subdomains && strings.HasSuffix(name, r.name)
}

func (r rule) hasAddr(addr netip.Addr) bool {
	return r.kind == anyHost || r.kind == addressRange && r.prefix.Contains(addr.Unmap().WithZone(""))
}

// grants reports whether the rule names what the guest asked for. A name claimed on a direct connection earns nothing.
func (r rule) grants(t Target) bool {
	return r.hasPort(t.Port) && (t.Direct && r.hasAddr(t.Addr) || !t.Direct && r.hasName(t.Name))
}

// touches reports whether the rule names either the target's name or its address.
func (r rule) touches(t Target) bool {
	return r.hasPort(t.Port) && (r.hasName(t.Name) || r.hasAddr(t.Addr))
}

func (r rule) coversHost(other rule) bool {
	switch other.kind {
	case exactName:
		return r.hasName(other.name)
	case subdomains:
		return r.kind != exactName && r.hasName(other.name)
	case addressRange:
		return r.hasAddr(other.prefix.Addr()) && r.prefix.Bits() <= other.prefix.Bits()
	default:
		return r.kind == anyHost
	}
}

// covers reports whether r matches all that other does.
func (r rule) covers(other rule) bool {
	foreign := func(method string) bool { return !slices.Contains(r.methods, method) }
	return r.coversHost(other) && r.low <= other.low && other.high <= r.high && r.path.covers(other.path) &&
		(r.methods == nil || other.methods != nil && !slices.ContainsFunc(other.methods, foreign))
}

// anyOverlaps reports whether some rule has a host and port in common with other.
func anyOverlaps(rules []rule, other rule) bool {
	return slices.ContainsFunc(rules, func(r rule) bool {
		return (r.coversHost(other) || other.coversHost(r)) && r.low <= other.high && other.low <= r.high
	})
}
