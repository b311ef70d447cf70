// Package egress is a sandbox's only way out: a gateway that a guest with root cannot get round.
//
// The guest's namespace has no route. nftables hands its DNS queries and TCP connections to sockets that
// were opened there for the gateway, and drops all else. DNS gives each allowed name a stand-in address and asks
// nobody, so a connection arrives with the name that it is for. The gateway resolves that name, checks
// the address, dials it from the host, and then makes sure that the guest asks the server for no other site.
package egress

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"net/url"
	"os"
	"strings"
	"sync/atomic"

	"github.com/yurt-sandbox/yurt/internal/httpmatch"
)

type NodeConfig struct {
	// AllowPrivate lists the CIDR ranges and addresses that a policy may allow although they are not public.
	// A metadata address is opened only by an entry for that one address.
	AllowPrivate []string
	// ClosedPorts stay shut on the node's own addresses whatever AllowPrivate says. List yurt's endpoint here.
	ClosedPorts []uint16
	// Resolvers are DNS servers, as ADDRESS or ADDRESS:PORT. None means the system's.
	Resolvers []string
	// UpstreamCA is the path of a PEM file whose authorities are trusted besides the system's.
	UpstreamCA string
	// UpstreamProxy is the http or https URL of a proxy through which public addresses are reached by CONNECT.
	UpstreamProxy string
	// TLSPassthrough lists the names, such as example.com or *.example.com, whose TLS is never ended.
	TLSPassthrough []string `json:",omitempty"`
	Limits         Limits
}

// Limits bound each sandbox. A zero field means the default.
type Limits struct {
	Connections    int   // open at once, and also HTTP requests under way; 256
	DNSPerSecond   int   // 200
	HeaderBytes    int   // of one request; 64 KiB
	BytesPerSecond int   // both directions together; 1 Gbit/s
	AuditBytes     int64 // 32 MiB
}

func (l Limits) withDefaults() (Limits, error) {
	if min(l.Connections, l.DNSPerSecond, l.HeaderBytes, l.BytesPerSecond) < 0 || l.AuditBytes < 0 {
		return l, errors.New("an egress limit cannot be negative")
	}
	return Limits{
		Connections:    cmp.Or(l.Connections, 256),
		DNSPerSecond:   cmp.Or(l.DNSPerSecond, 200),
		HeaderBytes:    cmp.Or(l.HeaderBytes, 64<<10),
		BytesPerSecond: cmp.Or(l.BytesPerSecond, 125_000_000),
		AuditBytes:     cmp.Or(l.AuditBytes, 32<<20),
	}, nil
}

// Node is what the gateways of one machine share. It holds nothing that needs closing.
type Node struct {
	opened      []netip.Prefix
	closedPorts []uint16
	resolver    *net.Resolver
	roots       *x509.CertPool // nil means the system's
	proxy       *url.URL
	passthrough []httpmatch.Host
	limits      Limits
	peers       atomic.Pointer[[]netip.Addr]
}

// MaxFileBytes is more than any of a gateway's files ever holds.
func (n *Node) MaxFileBytes() uint64 {
	return min(uint64(n.limits.AuditBytes)+maxNamesBytes, math.MaxInt64) // the kernel reads the limit as signed
}

// NewNode checks the settings.
func NewNode(config NodeConfig) (*Node, error) {
	n := &Node{closedPorts: config.ClosedPorts}
	var problems [6]error
	n.opened, problems[0] = parseOpened(config.AllowPrivate)
	n.resolver, problems[1] = newResolver(config.Resolvers)
	n.roots, problems[2] = loadRoots(config.UpstreamCA)
	n.proxy, problems[3] = parseProxy(config.UpstreamProxy)
	n.limits, problems[4] = config.Limits.withDefaults()
	n.passthrough, problems[5] = parsePassthrough(config.TLSPassthrough)
	if err := errors.Join(problems[:]...); err != nil {
		return nil, err
	}
	return n, nil
}

func parseOpened(ranges []string) ([]netip.Prefix, error) {
	var opened []netip.Prefix
	for _, text := range ranges {
		prefix, err := netip.ParsePrefix(text)
		if addr, addrErr := netip.ParseAddr(text); addrErr == nil {
			prefix, err = addr.Prefix(addr.BitLen())
		}
		if err != nil {
			return nil, fmt.Errorf("allow_private: %q is not an address or a CIDR range such as 10.1.0.0/16", text)
		}
		opened = append(opened, prefix.Masked())
	}
	return opened, nil
}

func parsePassthrough(names []string) (hosts []httpmatch.Host, _ error) {
	for _, name := range names {
		host, err := httpmatch.ParseHost(name)
		if err != nil || host.Kind != httpmatch.ExactName && host.Kind != httpmatch.Subdomains {
			return nil, fmt.Errorf("tls_passthrough: %q is not a name such as example.com or *.example.com", name)
		}
		hosts = append(hosts, host)
	}
	return hosts, nil
}

func newResolver(addresses []string) (*net.Resolver, error) {
	var servers []netip.AddrPort
	for _, text := range addresses {
		server, err := netip.ParseAddrPort(text)
		if addr, addrErr := netip.ParseAddr(text); addrErr == nil {
			server, err = netip.AddrPortFrom(addr, dnsPort), nil
		}
		if err != nil {
			return nil, fmt.Errorf("resolvers: %q is not ADDRESS or ADDRESS:PORT", text)
		}
		servers = append(servers, server)
	}
	resolver := &net.Resolver{PreferGo: true}
	if len(servers) > 0 {
		var turn atomic.Uint64 // so that a retry goes to another server
		resolver.Dial = func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, servers[turn.Add(1)%uint64(len(servers))].String())
		}
	}
	return resolver, nil
}

func loadRoots(path string) (*x509.CertPool, error) {
	if path == "" {
		return nil, nil
	}
	pem, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("upstream_ca_file: %w", err)
	}
	roots, err := x509.SystemCertPool()
	if err != nil {
		roots = x509.NewCertPool()
	}
	if !roots.AppendCertsFromPEM(pem) {
		return nil, fmt.Errorf("upstream_ca_file: %s holds no PEM certificate", path)
	}
	return roots, nil
}

func parseProxy(text string) (*url.URL, error) {
	if text == "" {
		return nil, nil
	}
	proxy, err := url.Parse(text)
	if err != nil || proxy.Scheme != "http" && proxy.Scheme != "https" || proxy.Hostname() == "" || proxy.Port() == "" {
		// The text may hold a password, so the error does not repeat it.
		return nil, errors.New("upstream_proxy: want http://[USER:PASSWORD@]HOST:PORT, or the same with https")
	}
	return proxy, nil
}

// resolve returns a name's IPv4 addresses, or if it has none its IPv6 ones. Were both used,
// a name could get round a denied IPv4 range through its IPv6 address.
func (n *Node) resolve(ctx context.Context, name string) ([]netip.Addr, error) {
	if strings.Contains(name, ".") {
		name += "." // keeps the node's search domains out of it
	}
	addrs, err := n.resolver.LookupNetIP(ctx, "ip4", name)
	if lookup, ok := errors.AsType[*net.DNSError](err); err != nil && (!ok || lookup.IsNotFound) {
		addrs, err = n.resolver.LookupNetIP(ctx, "ip6", name)
	}
	for i, addr := range addrs {
		addrs[i] = addr.Unmap().WithZone("")
	}
	return addrs, err
}
