package stack

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"runtime"
	"sync"
	"testing"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// The Internet's addresses. They only look public: nothing here has a route to the real ones.
var (
	PublicRange = netip.MustParsePrefix("11.77.0.0/16")
	NodeAddr    = netip.MustParseAddr("11.77.0.1") // the node's own, on its link to the Internet
	Resolver    = netip.MustParseAddr("11.77.0.53")
	OpenRange   = netip.MustParsePrefix("10.77.0.0/24") // private, and opened by --allow-private
)

// Internet is a second network namespace, the only place that the node can reach.
// All tests share it, so each uses host names of its own.
type Internet struct {
	CA  *CA // trusted by the gateways, and not by guests
	DNS *DNS

	namespace netns.NsHandle
	mu        sync.Mutex
	last      netip.Addr
}

var theInternet = sync.OnceValues(newInternet)

// Net returns the Internet.
func Net(t testing.TB) *Internet {
	t.Helper()
	Require(t)
	internet, err := theInternet()
	if err != nil {
		t.Fatalf("making the test Internet: %v", err)
	}
	return internet
}

const nodeLink, internetLink = "uplink", "downlink"

func newInternet() (*Internet, error) {
	ca, err := newCA(os.Getenv(runDirVar))
	if err != nil {
		return nil, err
	}
	n := &Internet{CA: ca, DNS: &DNS{records: map[string]func() []netip.Addr{}}, last: netip.MustParseAddr("11.77.1.0")}
	for _, name := range []string{Domain, "*." + Domain} {
		n.DNS.Set(name, netip.MustParseAddr("127.0.0.1"))
	}
	if err := onOwnThread(func() (err error) { n.namespace, err = netns.New(); return err }); err != nil {
		return nil, err
	}
	veth := &netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: nodeLink}, PeerName: internetLink, PeerNamespace: netlink.NsFd(n.namespace)}
	if err := netlink.LinkAdd(veth); err != nil {
		return nil, err
	}
	if err := addAddr(nodeLink, netip.PrefixFrom(NodeAddr, PublicRange.Bits())); err != nil {
		return nil, err
	}
	return n, n.Do(func() error {
		return errors.Join(
			addAddr("lo", netip.MustParsePrefix("127.0.0.1/8")),
			addAddr(internetLink, netip.PrefixFrom(Resolver, PublicRange.Bits())),
			n.DNS.listen(Resolver.String()+":53"))
	})
}

// Do runs f inside the Internet. The sockets that it opens and the programs that it starts stay there.
func (n *Internet) Do(f func() error) error { return inNamespace(n.namespace, f) }

func inNamespace(namespace netns.NsHandle, f func() error) error {
	return onOwnThread(func() error {
		if err := netns.Set(namespace); err != nil {
			return err
		}
		return f()
	})
}

// onOwnThread lets f change its thread's network namespace.
func onOwnThread(f func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		home, err := netns.Get()
		if err != nil {
			done <- err
			return
		}
		defer home.Close()
		err = f()
		if netns.Set(home) == nil {
			runtime.UnlockOSThread()
		}
		done <- err
	}()
	return <-done
}

// Host gives the names a new public address, which they share.
func (n *Internet) Host(t testing.TB, names ...string) netip.Addr {
	t.Helper()
	n.mu.Lock()
	n.last = n.last.Next()
	addr := n.last
	n.mu.Unlock()
	n.HostAt(t, addr, names...)
	return addr
}

// HostAt is Host at an IPv4 address of the test's choice, such as a private one. The node gets a route to it.
func (n *Internet) HostAt(t testing.TB, addr netip.Addr, names ...string) {
	t.Helper()
	prefix := netip.PrefixFrom(addr, addr.BitLen())
	must(t, n.Do(func() error { return addAddr(internetLink, prefix) }))
	link, err := netlink.LinkByName(nodeLink)
	must(t, err)
	route := &netlink.Route{LinkIndex: link.Attrs().Index, Dst: ipNet(prefix), Scope: unix.RT_SCOPE_LINK}
	if err := netlink.RouteReplace(route); err != nil {
		t.Fatalf("routing %s: %v", addr, err)
	}
	for _, name := range names {
		n.DNS.Set(name, addr)
	}
}

func addAddr(linkName string, prefix netip.Prefix) error {
	link, err := netlink.LinkByName(linkName)
	if err != nil {
		return err
	}
	if err := netlink.AddrReplace(link, &netlink.Addr{IPNet: ipNet(prefix)}); err != nil {
		return fmt.Errorf("adding %s to %s: %w", prefix, linkName, err)
	}
	return netlink.LinkSetUp(link)
}

func ipNet(prefix netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: prefix.Addr().AsSlice(), Mask: net.CIDRMask(prefix.Bits(), prefix.Addr().BitLen())}
}
