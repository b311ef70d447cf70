package stack

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"sync/atomic"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// site is an isolated node's network namespace. One link leads to the Internet, and one to the tests' own namespace.
// That one carries loopback addresses, so a node finds all that listens on 127.0.0.1 just as it does without isolation.
type site struct {
	namespace netns.NsHandle
	addr      netip.Addr // the node's
	link      string     // the name of both ends of the link to the tests
}

var (
	sites     atomic.Int32
	localhost = netip.MustParseAddr("127.0.0.1")

	homeMAC   = net.HardwareAddr{2, 0, 0, 0, 0, 1}
	siteMAC   = net.HardwareAddr{2, 0, 0, 0, 0, 2}
	nobodyMAC = net.HardwareAddr{2, 0, 0, 0, 0, 3}
)

func newSite(internet *Internet) (*site, error) {
	number := byte(sites.Add(1))
	s := &site{addr: netip.AddrFrom4([4]byte{127, 77, number, 1}), link: fmt.Sprint("site", number)}
	if err := onOwnThread(func() (err error) { s.namespace, err = netns.New(); return err }); err != nil {
		return nil, err
	}
	err := netlink.LinkAdd(&netlink.Veth{
		LinkAttrs: netlink.LinkAttrs{Name: s.link, HardwareAddr: homeMAC},
		PeerName:  s.link, PeerHardwareAddr: siteMAC, PeerNamespace: netlink.NsFd(s.namespace),
	})
	if err != nil {
		return nil, err
	}
	public := netip.AddrFrom4([4]byte{11, 77, 255, number})
	err = errors.Join(
		routeLoopback(s.link, localhost, s.addr),
		internet.Do(func() error {
			veth := &netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: s.link}, PeerName: nodeLink, PeerNamespace: netlink.NsFd(s.namespace)}
			return errors.Join(netlink.LinkAdd(veth), addRoute(s.link, netlink.Route{Dst: hostNet(public)}))
		}),
		inNamespace(s.namespace, func() error {
			return errors.Join(
				s.ownLoopback(),
				routeLoopback(s.link, s.addr, localhost),
				addAddr(nodeLink, netip.PrefixFrom(public, public.BitLen())),
				addRoute(nodeLink, netlink.Route{Dst: ipNet(netip.PrefixFrom(netip.IPv4Unspecified(), 0))}))
		}))
	return s, errors.Join(err, s.connect(true))
}

func (s *site) path() string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), int(s.namespace)) }

// ownLoopback leaves the site no loopback address but its own.
func (s *site) ownLoopback() error {
	lo, err := netlink.LinkByName("lo")
	if err != nil {
		return err
	}
	return errors.Join(
		netlink.LinkSetUp(lo),
		netlink.AddrDel(lo, &netlink.Addr{IPNet: ipNet(netip.PrefixFrom(localhost, 8))}),
		addAddr("lo", netip.PrefixFrom(s.addr, s.addr.BitLen())))
}

// connect cuts the link to the tests, or mends it. A cut link carries frames that are addressed
// to nobody, so a sender gets no error, as in a real partition.
func (s *site) connect(whole bool) error {
	home, site := homeMAC, siteMAC
	if !whole {
		home, site = nobodyMAC, nobodyMAC
	}
	return errors.Join(setNeighbor(s.link, s.addr, site), inNamespace(s.namespace, func() error { return setNeighbor(s.link, localhost, home) }))
}

func routeLoopback(link string, from, to netip.Addr) error {
	if err := os.WriteFile("/proc/sys/net/ipv4/conf/"+link+"/route_localnet", []byte("1"), 0o644); err != nil {
		return err
	}
	// The local table comes first, and would otherwise claim all of 127.0.0.0/8.
	return addRoute(link, netlink.Route{Dst: hostNet(to), Src: from.AsSlice(), Table: unix.RT_TABLE_LOCAL})
}

func addRoute(linkName string, route netlink.Route) error {
	link, err := netlink.LinkByName(linkName)
	if err != nil {
		return err
	}
	route.LinkIndex, route.Scope = link.Attrs().Index, unix.RT_SCOPE_LINK
	if err := errors.Join(netlink.LinkSetUp(link), netlink.RouteAdd(&route)); err != nil {
		return fmt.Errorf("routing %s over %s: %w", route.Dst, linkName, err)
	}
	return nil
}

func setNeighbor(linkName string, addr netip.Addr, mac net.HardwareAddr) error {
	link, err := netlink.LinkByName(linkName)
	if err != nil {
		return err
	}
	return netlink.NeighSet(&netlink.Neigh{LinkIndex: link.Attrs().Index, State: netlink.NUD_PERMANENT, IP: addr.AsSlice(), HardwareAddr: mac})
}

func hostNet(addr netip.Addr) *net.IPNet { return ipNet(netip.PrefixFrom(addr, addr.BitLen())) }
