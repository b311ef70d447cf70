package httpmatch

import (
	"errors"
	"math"
	"net/netip"
	"strconv"
	"strings"
)

type HostKind int

const (
	NoHost       HostKind = iota
	AnyHost               // *
	ExactName             // example.com
	Subdomains            // *.example.com, which leaves out example.com
	AddressRange          // 192.0.2.1 or 192.0.2.0/24
)

// Host is a pattern of hosts and ports. The zero Host matches nothing.
type Host struct {
	Kind      HostKind
	Range     netip.Prefix
	name      string // for Subdomains, it starts with the dot
	low, high uint16
}

// ParseHost reads a pattern with no port, which matches every port. IPv6 may be in brackets.
func ParseHost(text string) (h Host, err error) {
	h.low, h.high = 1, math.MaxUint16
	switch parent, wild := strings.CutPrefix(text, "*."); {
	case text == "*":
		h.Kind = AnyHost
	case strings.HasPrefix(text, "[") || strings.Contains(text, ":") || text != "" && strings.Trim(text, "0123456789./") == "":
		h.Kind = AddressRange
		h.Range, err = ParseRange(strings.TrimSuffix(strings.TrimPrefix(text, "["), "]"))
	case strings.Contains(parent, "*"):
		err = errors.New(`a wildcard is "*" alone or at the start, as in "*.example.com"`)
	case wild:
		parent, err = NormalName(parent)
		h.Kind, h.name = Subdomains, "."+parent
	default:
		h.Kind = ExactName
		h.name, err = NormalName(text)
	}
	if err != nil {
		return Host{}, err
	}
	return h, nil
}

func ParseRange(text string) (netip.Prefix, error) {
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

// ParsePorts returns h limited to a port, or to a range of them.
func (h Host) ParsePorts(text string) (Host, error) {
	first, last, isRange := strings.Cut(text, "-")
	if !isRange {
		last = first
	}
	low, lowErr := strconv.ParseUint(first, 10, 16)
	high, highErr := strconv.ParseUint(last, 10, 16)
	if lowErr != nil || highErr != nil || low == 0 || low > high {
		return Host{}, errors.New("a port is a number from 1 to 65535, or a range such as 8000-8999")
	}
	h.low, h.high = uint16(low), uint16(high)
	return h, nil
}

// OrHTTPS narrows a pattern that names no port to the port that a credential's host most likely means.
func (h Host) OrHTTPS() Host {
	if h.EveryPort() {
		h.low, h.high = 443, 443
	}
	return h
}

func (h Host) EveryPort() bool { return h.low == 1 && h.high == math.MaxUint16 }

func (h Host) HasPort(port uint16) bool { return h.low <= port && port <= h.high }

// HasName reports whether h matches a name, which must be in normal form.
func (h Host) HasName(name string) bool {
	return h.Kind == AnyHost || h.Kind == ExactName && name == h.name || h.Kind == Subdomains && strings.HasSuffix(name, h.name)
}

func (h Host) HasAddr(addr netip.Addr) bool {
	return h.Kind == AnyHost || h.Kind == AddressRange && h.Range.Contains(addr.Unmap().WithZone(""))
}

// CoversHosts reports whether h matches every host that other does, whatever their ports.
func (h Host) CoversHosts(other Host) bool {
	switch other.Kind {
	case ExactName:
		return h.HasName(other.name)
	case Subdomains:
		return h.Kind != ExactName && h.HasName(other.name)
	case AddressRange:
		return h.HasAddr(other.Range.Addr()) && h.Range.Bits() <= other.Range.Bits()
	default:
		return h.Kind == AnyHost
	}
}

// Covers reports whether h matches every host and port that other does.
func (h Host) Covers(other Host) bool {
	return h.CoversHosts(other) && h.low <= other.low && other.high <= h.high
}

// Overlaps reports whether some host and port match both.
func (h Host) Overlaps(other Host) bool {
	return (h.CoversHosts(other) || other.CoversHosts(h)) && h.low <= other.high && other.low <= h.high
}

// NormalName returns the one spelling of a host name that rules are matched against: lower case, with no final dot.
// It refuses whatever some resolver might read as an address, such as "0x7f.1" or "2130706433".
func NormalName(name string) (string, error) {
	name = strings.TrimSuffix(name, ".")
	if name == "" || len(name) > 253 {
		return "", errors.New("a host name has 1 to 253 characters")
	}
	var last string
	for label := range strings.SplitSeq(name, ".") {
		if label == "" || len(label) > 63 {
			return "", errors.New("each part of a host name has 1 to 63 characters")
		}
		if strings.ContainsFunc(label, notInName) {
			return "", errors.New("a host name holds only letters, digits, '-' and '_' (write an international name in its xn-- form)")
		}
		last = strings.ToLower(label)
	}
	if hex, ok := strings.CutPrefix(last, "0x"); ok && strings.Trim(hex, "0123456789abcdef") == "" || strings.Trim(last, "0123456789") == "" {
		return "", errors.New("a host name cannot end in a number; write an address as four decimal numbers")
	}
	return strings.ToLower(name), nil
}

func notInName(r rune) bool { return !isAlphanumeric(r) && r != '-' && r != '_' }

func isAlphanumeric(r rune) bool {
	return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9'
}
