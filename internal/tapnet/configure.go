//go:build linux

package tapnet

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"syscall"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/guest"
)

const prefixLength = 29

// configure furnishes the calling thread's new, empty namespace.
func configure(tapOwner int) error {
	if err := resetSysctls(); err != nil {
		return err
	}
	if err := createTap(tapOwner); err != nil {
		return fmt.Errorf("create %s: %w", Tap, err)
	}
	if err := raiseLinks(); err != nil {
		return fmt.Errorf("configure %s: %w", Tap, err)
	}
	return nil
}

// resetSysctls overrides what a new namespace inherits from the host.
func resetSysctls() error {
	for _, setting := range []string{"forwarding", "route_localnet", "accept_redirects"} {
		for _, devices := range []string{"all", "default"} {
			if err := os.WriteFile("/proc/sys/net/ipv4/conf/"+devices+"/"+setting, []byte("0"), 0); err != nil {
				return err
			}
		}
	}
	// The file is absent where the kernel has no IPv6 at all.
	err := os.WriteFile("/proc/sys/net/ipv6/conf/all/disable_ipv6", []byte("1"), 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func createTap(owner int) error {
	// A process forked now would hold the tap until its exec, and the VMM might find it busy.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()

	tun, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("open /dev/net/tun (try `modprobe tun`): %w", err)
	}
	defer func() { _ = unix.Close(tun) }()

	request, err := unix.NewIfreq(Tap)
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI | unix.IFF_VNET_HDR)
	if err := unix.IoctlIfreq(tun, unix.TUNSETIFF, request); err != nil {
		return err
	}
	if err := unix.IoctlSetInt(tun, unix.TUNSETOWNER, owner); err != nil {
		return err
	}
	return unix.IoctlSetInt(tun, unix.TUNSETPERSIST, 1)
}

func raiseLinks() error {
	hostMAC, err := net.ParseMAC(guest.HostMAC)
	if err != nil {
		return err
	}
	guestMAC, err := net.ParseMAC(guest.MAC)
	if err != nil {
		return err
	}
	links, err := netlink.NewHandle(unix.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	defer links.Close()

	loopback, err := links.LinkByName("lo")
	if err != nil {
		return err
	}
	if err := links.LinkSetUp(loopback); err != nil {
		return err
	}
	tap, err := links.LinkByName(Tap)
	if err != nil {
		return err
	}
	if err := links.LinkSetHardwareAddr(tap, hostMAC); err != nil {
		return err
	}
	host := &net.IPNet{IP: net.ParseIP(guest.HostAddr), Mask: net.CIDRMask(prefixLength, 32)}
	if err := links.AddrAdd(tap, &netlink.Addr{IPNet: host}); err != nil {
		return err
	}
	if err := links.LinkSetUp(tap); err != nil {
		return err
	}
	// With no ARP to wait for, a restored guest is reachable at once.
	return links.NeighAdd(&netlink.Neigh{
		LinkIndex:    tap.Attrs().Index,
		State:        netlink.NUD_PERMANENT,
		IP:           net.ParseIP(guest.Addr),
		HardwareAddr: guestMAC,
	})
}
