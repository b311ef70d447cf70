package e2b

import (
	"bytes"
	"encoding/json"
	"net/netip"
	"slices"
	"strings"

	"github.com/yurt-sandbox/yurt/internal/control/sandboxes"
	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/httpmatch"
	"github.com/yurt-sandbox/yurt/internal/spec"
)

const (
	maxRuleDomains = 10
	// redacted stands for a header's value in replies. The value is in Vault, where the API cannot read it.
	redacted = "<redacted>"
)

// network is E2B's network settings, in requests and in replies.
type network struct {
	AllowOut    []string          `json:"allowOut,omitempty"`
	DenyOut     []string          `json:"denyOut,omitempty"`
	Rules       map[string][]rule `json:"rules,omitempty"`
	DNSServers  []string          `json:"dnsServers,omitempty"`
	EgressProxy any               `json:"egressProxy,omitempty"`
	// Internet is a field of network in an update. In a create, it is a field of the request itself.
	Internet *bool `json:"allow_internet_access,omitempty"`

	Public          *bool  `json:"allowPublicTraffic,omitempty"`
	ExposeLocalhost *bool  `json:"exposeLocalhostPorts,omitempty"`
	MaskRequestHost string `json:"maskRequestHost,omitempty"`
	HTTPSPorts      []int  `json:"httpsPorts,omitempty"`
}

type rule struct {
	Transform struct {
		Headers map[string]string `json:"headers,omitempty"`
	} `json:"transform"`
}

// UnmarshalJSON refuses unknown fields, which here would be restrictions that yurt does not enforce.
func (n *network) UnmarshalJSON(data []byte) error {
	type plain network
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	err := decoder.Decode((*plain)(n))
	if err != nil {
		if field, unknown := strings.CutPrefix(err.Error(), "json: unknown field "); unknown {
			return unsupported("the network setting " + field)
		}
	}
	return err
}

func isFalse(flag *bool) bool { return flag != nil && !*flag }

func (n network) ingress() (spec.Ingress, error) {
	if isFalse(n.ExposeLocalhost) {
		return spec.Ingress{}, unsupported("hiding localhost ports; make the ports private with allowPublicTraffic")
	}
	if slices.Contains(n.HTTPSPorts, guest.EnvdPort) {
		return spec.Ingress{}, fault.New(fault.Invalid, "httpsPorts cannot have %d, the agent's port", guest.EnvdPort)
	}
	return spec.Ingress{Private: isFalse(n.Public), Host: n.MaskRequestHost, TLSPorts: n.HTTPSPorts}, nil
}

// egressNote is what is kept of a request, so that it can be shown as it was made.
type egressNote struct {
	Version int     `json:"e2b"`
	Network network `json:"network"`
}

const noteVersion = 1

func (n network) egress(internet *bool) (sandboxes.Egress, error) {
	switch {
	case n.EgressProxy != nil:
		return sandboxes.Egress{}, unsupported("egressProxy; an operator can set an upstream proxy for a node")
	case len(n.DNSServers) > 0:
		return sandboxes.Egress{}, unsupported("dnsServers; the gateway answers DNS itself, for the allowed names")
	case len(n.Rules) > maxRuleDomains:
		return sandboxes.Egress{}, fault.New(fault.Invalid, "rules can name at most %d domains", maxRuleDomains)
	}
	if internet == nil || isFalse(n.Internet) {
		internet = n.Internet
	}
	request, err := egressRequest(n.AllowOut, n.DenyOut, !isFalse(internet))
	if err != nil {
		return sandboxes.Egress{}, err
	}
	egress := sandboxes.Egress{Request: request, HeaderSets: map[string]map[string]string{}}
	shown := network{AllowOut: n.AllowOut, DenyOut: n.DenyOut, Internet: internet, Rules: map[string][]rule{}}
	for domain, rules := range n.Rules {
		domain = strings.ToLower(domain)
		if _, repeated := shown.Rules[domain]; repeated || len(rules) > 1 {
			return sandboxes.Egress{}, fault.New(fault.Invalid, "%.255q has more than one rule; merge them", domain)
		}
		if len(rules) == 0 {
			continue
		}
		hidden, err := rules[0].redact()
		if err != nil {
			return sandboxes.Egress{}, err
		}
		// A rule with no headers is kept too: it shields its domain from a wider one.
		shown.Rules[domain], egress.HeaderSets[domain] = []rule{hidden}, rules[0].Transform.Headers
	}
	note, err := json.Marshal(egressNote{noteVersion, shown})
	egress.Note = string(note)
	return egress, err
}

func (r rule) redact() (hidden rule, err error) {
	hidden.Transform.Headers = map[string]string{}
	for name, value := range r.Transform.Headers {
		if value == redacted {
			return hidden, fault.New(fault.Invalid, "the header %.100q has the value that stands for it in a sandbox's details; give the real one", name)
		}
		hidden.Transform.Headers[name] = redacted
	}
	return hidden, nil
}

// networkOf shows a sandbox's settings. Egress that was not set through E2B has no such form.
func networkOf(s sandboxes.Sandbox) (shown network, internet *bool) {
	var note egressNote
	if json.Unmarshal([]byte(s.EgressNote), &note) == nil && note.Version == noteVersion {
		shown, internet = note.Network, note.Network.Internet
	}
	shown.Internet = nil
	shown.Public, shown.MaskRequestHost, shown.HTTPSPorts = new(!s.Ingress.Private), s.Ingress.Host, s.Ingress.TLSPorts
	return shown, internet
}

func (a sandboxAPI) updateNetwork(c call, body network) error {
	if body.Public != nil || body.ExposeLocalhost != nil || body.MaskRequestHost != "" || body.HTTPSPorts != nil {
		return unsupported("changing how a running sandbox's ports are reached")
	}
	egress, err := body.egress(nil)
	if err == nil {
		_, err = a.sandboxes.SetEgress(c.Context(), c.caller, c.id(), egress)
	}
	return c.done(err)
}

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
