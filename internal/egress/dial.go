package egress

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const (
	dialTimeout      = 10 * time.Second
	maxProxyResponse = 16 << 10
)

// proxyError is a failure of the upstream proxy, in words that a guest may see.
type proxyError struct {
	message string
	cause   error
}

func (e *proxyError) Error() string { return e.message }
func (e *proxyError) Unwrap() error { return e.cause }

// dial connects to an address that has been checked. The upstream proxy is given that address
// and not the name, since it might resolve the name to another.
func (n *Node) dial(ctx context.Context, to netip.AddrPort) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	var dialer net.Dialer
	if n.proxy == nil || classify(to.Addr()) != public || isOwn(to.Addr()) {
		return dialer.DialContext(ctx, "tcp", to.String())
	}

	dial := dialer.DialContext
	if n.proxy.Scheme == "https" {
		dial = (&tls.Dialer{Config: &tls.Config{RootCAs: n.roots}}).DialContext
	}
	conn, err := dial(ctx, "tcp", n.proxy.Host)
	if err != nil {
		return nil, &proxyError{"the node's upstream proxy cannot be reached", err}
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	defer stop()
	if err := n.openTunnel(conn, to); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}

func (n *Node) openTunnel(conn net.Conn, to netip.AddrPort) error {
	request := fmt.Sprintf("CONNECT %s HTTP/1.1\r\nHost: %[1]s\r\n", to)
	if user := n.proxy.User; user != nil {
		password, _ := user.Password()
		request += "Proxy-Authorization: Basic " + base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password)) + "\r\n"
	}
	_, writeErr := io.WriteString(conn, request+"\r\n")
	head, readErr := readHead(conn)
	response, err := http.ReadResponse(bufio.NewReader(strings.NewReader(head)), nil)
	if err := errors.Join(writeErr, readErr, err); err != nil {
		return &proxyError{"the node's upstream proxy gave no answer to CONNECT", err}
	}
	if response.StatusCode/100 != 2 {
		return &proxyError{message: fmt.Sprintf("the node's upstream proxy answered CONNECT with status %d", response.StatusCode)}
	}
	return nil
}

// readHead reads a byte at a time, since the server's greeting may follow the proxy's headers at once.
func readHead(conn net.Conn) (string, error) {
	var head strings.Builder
	for !strings.HasSuffix(head.String(), "\n\r\n") && !strings.HasSuffix(head.String(), "\n\n") {
		if head.Len() >= maxProxyResponse {
			return "", errors.New("the headers are too long")
		}
		var b [1]byte
		if _, err := io.ReadFull(conn, b[:]); err != nil {
			return "", err
		}
		head.WriteByte(b[0])
	}
	return head.String(), nil
}

// class is a kind of address. Only public ones are open to a policy by default.
type class string

const (
	public    class = ""
	metadata  class = "metadata"
	loopback  class = "loopback"
	private   class = "private"
	linkLocal class = "link-local"
	cgnat     class = "cgnat"
	multicast class = "multicast"
	embedded  class = "ipv4-in-ipv6"
	reserved  class = "reserved"
	ownHost   class = "node"
)

// classes is searched in order.
var classes = []struct {
	class  class
	ranges []netip.Prefix
}{
	{metadata, prefixes(
		"169.254.169.254/32", "fd00:ec2::254/128", "fd20:ce::254/128", "fd00:c1::a9fe:a9fe/128", // most clouds
		"169.254.170.2/32", "169.254.170.23/32", "fd00:ec2::23/128", // credentials for AWS containers
		"168.63.129.16/32", "100.100.100.200/32", "192.0.0.192/32", "169.254.0.23/32", "169.254.42.42/32")}, // Azure, Alibaba, Oracle, Tencent, Scaleway
	{loopback, prefixes("127.0.0.0/8", "::1/128")},
	{private, prefixes("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "fc00::/7", "fec0::/10")},
	{linkLocal, prefixes("169.254.0.0/16", "fe80::/10")},
	{cgnat, prefixes("100.64.0.0/10")},
	{multicast, prefixes("224.0.0.0/4", "ff00::/8")},
	{reserved, prefixes("0.0.0.0/8", "192.0.0.0/24", "198.18.0.0/15", "240.0.0.0/4", "::/128")},
	{embedded, prefixes("::/96", "::ffff:0:0:0/96", "64:ff9b::/96", "64:ff9b:1::/48", "2002::/16", "2001::/32")},
	{public, prefixes("0.0.0.0/0", "2000::/3")},
}

func prefixes(texts ...string) []netip.Prefix {
	var parsed []netip.Prefix
	for _, text := range texts {
		parsed = append(parsed, netip.MustParsePrefix(text))
	}
	return parsed
}

func classify(addr netip.Addr) class {
	addr = addr.Unmap().WithZone("")
	for _, c := range classes {
		if slices.ContainsFunc(c.ranges, func(p netip.Prefix) bool { return p.Contains(addr) }) {
			return c.class
		}
	}
	return reserved
}

// isOwn asks the kernel, since a node's addresses change while it runs. If the kernel does not answer, the address counts as the node's own.
func isOwn(addr netip.Addr) bool {
	routes, err := netlink.RouteGet(addr.AsSlice())
	if err != nil {
		return !errors.Is(err, unix.ENETUNREACH) && !errors.Is(err, unix.EHOSTUNREACH)
	}
	return slices.ContainsFunc(routes, func(r netlink.Route) bool { return r.Type == unix.RTN_LOCAL })
}

// checkAddress applies the operator's rules, which no sandbox's policy can lift.
func (n *Node) checkAddress(addr netip.Addr, port uint16) *refusal {
	kind, own := classify(addr), isOwn(addr) || n.isPeer(addr)
	if kind == public && own {
		kind = ownHost
	}
	switch {
	case kind == public:
		return nil
	case addr.IsUnspecified() || kind == multicast || kind == embedded:
		// These stand for other addresses, which would go unchecked.
		return deny(builtin+string(kind), "the address is of a kind (%s) that is never dialled", kind)
	case (own || kind == loopback) && slices.Contains(n.closedPorts, port):
		return deny(builtin+string(ownHost), "the port is yurt's own")
	case slices.ContainsFunc(n.opened, func(p netip.Prefix) bool { return p.Contains(addr) && (kind != metadata || p.IsSingleIP()) }):
		return nil
	}
	return deny(builtin+string(kind), "the address is not public (%s), and the node's allow_private setting does not open it", kind)
}

// SetPeers closes the addresses of the cluster's other machines as the node's own are closed. It replaces the last list.
func (n *Node) SetPeers(addrs []netip.Addr) {
	var peers []netip.Addr
	for _, addr := range addrs {
		if classify(addr) == public { // the rest are closed already
			peers = append(peers, addr.Unmap().WithZone(""))
		}
	}
	slices.SortFunc(peers, netip.Addr.Compare)
	n.peers.Store(&peers)
}

// Peers returns the public addresses that SetPeers was given, in order. The caller must not change them.
func (n *Node) Peers() []netip.Addr {
	if peers := n.peers.Load(); peers != nil {
		return *peers
	}
	return nil
}

func (n *Node) isPeer(addr netip.Addr) bool {
	_, found := slices.BinarySearchFunc(n.Peers(), addr.Unmap().WithZone(""), netip.Addr.Compare)
	return found
}
