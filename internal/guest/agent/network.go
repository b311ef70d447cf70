package agent

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/guest/agent/control"
)

const device = "eth0"

func configureNetwork(own *control.OwnFiles) error {
	// The gateway speaks no IPv6. Loopback keeps ::1.
	if err := apply("/proc/sys/net/ipv6/conf", setting{device + "/disable_ipv6", "1"}); err != nil {
		return err
	}
	if _, err := raise("lo"); err != nil {
		return err
	}
	link, err := raise(device)
	if err != nil {
		return err
	}
	hostMAC, _ := net.ParseMAC(guest.HostMAC) // a constant
	host, index := net.ParseIP(guest.HostAddr), link.Attrs().Index
	return errors.Join(
		netlink.AddrAdd(link, &netlink.Addr{IPNet: &net.IPNet{IP: net.ParseIP(guest.Addr), Mask: net.CIDRMask(guest.PrefixLen, 32)}}),
		// With no ARP to wait for, a restored guest answers at once. The host is
		// already knocking, so the kernel may have an entry of its own to replace.
		netlink.NeighSet(&netlink.Neigh{LinkIndex: index, State: netlink.NUD_PERMANENT, IP: host, HardwareAddr: hostMAC}),
		netlink.RouteAdd(&netlink.Route{LinkIndex: index, Gw: host}),
		own.Lead("/etc/resolv.conf", "nameserver "+guest.HostAddr+"\n"),
		// A template's start command runs before the guest has a name, and servers look theirs up.
		unix.Sethostname([]byte("localhost")),
		control.WriteHosts(own, ""),
	)
}

func raise(name string) (netlink.Link, error) {
	link, err := netlink.LinkByName(name)
	if err == nil {
		err = netlink.LinkSetUp(link)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return link, nil
}

// listenForHost listens on the link. The host checks tokens and the agent checks
// none, so a process in the guest that could connect would be root.
func listenForHost(port int) (net.Listener, error) {
	config := net.ListenConfig{KeepAlive: -1} // probes would wake an idle guest
	config.SetMultipathTCP(false)
	listener, err := config.Listen(context.Background(), "tcp4", net.JoinHostPort(guest.Addr, strconv.Itoa(port)))
	if err != nil {
		return nil, err
	}
	return hostOnly{listener, net.ParseIP(guest.HostAddr)}, nil
}

type hostOnly struct {
	net.Listener
	host net.IP
}

func (l hostOnly) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		if peer, ok := conn.RemoteAddr().(*net.TCPAddr); ok && peer.IP.Equal(l.host) {
			return conn, nil
		}
		_ = conn.Close()
	}
}
