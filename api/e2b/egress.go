package e2b

import (
	"net/netip"
	"slices"

	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/httpmatch"
)

// egressRequest translates E2B's network settings, where all is open by default and allowOut beats denyOut,
// into a request that lets the same traffic through. Pass internet as false for allow_internet_access=false.
// "Open" means as open as the pool.
func egressRequest(allowOut, denyOut []string, internet bool) (policy.Request, error) {
	if max(len(allowOut), len(denyOut)) > policy.MaxRules {
		return policy.Request{}, fault.New(fault.Invalid, "allowOut and denyOut each hold at most %d entries", policy.MaxRules)
	}
	everything := netip.PrefixFrom(netip.IPv4Unspecified(), 0)
	var denied []netip.Prefix
	for _, text := range denyOut {
		prefix, err := httpmatch.ParseRange(text)
		if err != nil {
			return policy.Request{}, fault.New(fault.Invalid, "denyOut: %.100q is not an address or a CIDR range", text)
		}
		denied = append(denied, prefix)
	}
	closed := !internet || slices.Contains(denied, everything)

	var open bool
	for _, text := range allowOut {
		r, ok := policy.ParseHosts(text)
		if !ok {
			return policy.Request{}, fault.New(fault.Invalid, "allowOut: %.100q is not an address, a CIDR range, a domain or *.domain", text)
		}
		if r.Kind != httpmatch.AddressRange && !closed {
			return policy.Request{}, fault.New(fault.Invalid,
				"allowOut names the domain %q, so denyOut must hold 0.0.0.0/0 (ALL_TRAFFIC) to block all else", text)
		}
		open = open || r.Kind == httpmatch.AnyHost || r.Range == everything
		if r.Kind == httpmatch.AddressRange && !closed {
			if denied = subtract(denied, r.Range); len(denied) > policy.MaxRules {
				return policy.Request{}, fault.New(fault.Invalid, "allowOut cuts denyOut into more than %d ranges; use fewer or wider ones", policy.MaxRules)
			}
		}
	}
	switch {
	case open:
		return policy.Request{}, nil
	case closed:
		return policy.Request{Allow: append([]string{}, allowOut...)}, nil
	}
	var request policy.Request
	for _, prefix := range denied {
		request.Deny = append(request.Deny, prefix.String())
	}
	return request, nil
}

// subtract returns ranges that hold the addresses of from which are not in hole.
func subtract(from []netip.Prefix, hole netip.Prefix) []netip.Prefix {
	var rest []netip.Prefix
	for _, prefix := range from {
		if !prefix.Overlaps(hole) {
			rest = append(rest, prefix)
			continue
		}
		// On the way down to the hole, keep the other half at each step.
		for bit := prefix.Bits(); bit < hole.Bits(); bit++ {
			bytes := hole.Addr().AsSlice()
			bytes[bit/8] ^= 0x80 >> (bit % 8)
			sibling, _ := netip.AddrFromSlice(bytes)
			rest = append(rest, netip.PrefixFrom(sibling, bit+1).Masked())
		}
	}
	return rest
}
