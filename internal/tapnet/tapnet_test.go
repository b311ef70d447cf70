//go:build linux

package tapnet_test

import (
	"context"
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"runtime/pprof"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/needs"
	"github.com/yurt-sandbox/yurt/internal/tapnet"
)

func create(t *testing.T) *tapnet.Namespace {
	t.Helper()
	needs.Root(t, "to make network namespaces")
	path := filepath.Join(t.TempDir(), "netns")
	namespace, err := tapnet.Create(path, 12345)
	check(t, err)
	t.Cleanup(func() {
		_ = namespace.Close()
		check(t, tapnet.Remove(path))
	})
	return namespace
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestNamespaceLeadsNowhere(t *testing.T) {
	var (
		tap        netlink.Link
		addresses  []net.Addr
		routes     []netlink.Route
		neighbours []netlink.Neigh
		forwarding []byte
	)
	check(t, create(t).Do(func() error {
		var errs [5]error
		tap, errs[0] = netlink.LinkByName(tapnet.Tap)
		addresses, errs[1] = net.InterfaceAddrs()
		routes, errs[2] = netlink.RouteList(nil, netlink.FAMILY_ALL)
		neighbours, errs[3] = netlink.NeighList(0, netlink.FAMILY_V4)
		forwarding, errs[4] = os.ReadFile("/proc/sys/net/ipv4/conf/" + tapnet.Tap + "/forwarding")
		return errors.Join(errs[:]...)
	}))

	if mac, owner := tap.Attrs().HardwareAddr.String(), tap.(*netlink.Tuntap).Owner; mac != guest.HostMAC || owner != 12345 {
		t.Errorf("the tap has the MAC %s and the owner %d", mac, owner)
	}
	if len(addresses) != 2 || addresses[0].String() != "127.0.0.1/8" || addresses[1].String() != guest.HostAddr+"/29" {
		t.Errorf("the addresses are %v", addresses)
	}
	if len(routes) != 1 || routes[0].Dst.String() != "192.0.0.0/29" {
		t.Errorf("the routes are %v", routes)
	}
	if len(neighbours) != 1 || neighbours[0].HardwareAddr.String() != guest.MAC || neighbours[0].State != netlink.NUD_PERMANENT {
		t.Errorf("the neighbours are %+v", neighbours)
	}
	if string(forwarding) != "0\n" {
		t.Errorf("forwarding is %q", forwarding)
	}
}

func TestLifecycle(t *testing.T) {
	namespace := create(t)
	path := namespace.Path()
	if _, err := tapnet.Create(path, 0); !errors.Is(err, fs.ErrExist) {
		t.Errorf("a second Create gave %v", err)
	}
	check(t, namespace.Close())
	if err := namespace.Do(func() error { return nil }); err == nil {
		t.Error("Do ran on a closed handle")
	}

	reopened, err := tapnet.Open(path)
	check(t, err)
	check(t, reopened.Do(func() error {
		_, err := net.InterfaceByName(tapnet.Tap)
		return err
	}))
	check(t, reopened.Close())

	check(t, tapnet.Remove(path))
	check(t, tapnet.Remove(path))
	// After a restart of the host the file is there, and the mount is not.
	check(t, os.WriteFile(path, nil, 0o400))
	if _, err := tapnet.Open(path); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("Open of a bare file gave %v", err)
	}
}

// standIn answers as the guest, with a word that tells its namespace from others.
func standIn(t *testing.T, namespace *tapnet.Namespace, word byte) {
	var listener net.Listener
	check(t, namespace.Do(func() error {
		loopback, err := netlink.LinkByName("lo")
		if err != nil {
			return err
		}
		if err := netlink.AddrAdd(loopback, &netlink.Addr{IPNet: netlink.NewIPNet(net.ParseIP(guest.Addr))}); err != nil {
			return err
		}
		listener, err = net.Listen("tcp4", guest.Addr+":80")
		return err
	}))
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			_, _ = conn.Write([]byte{word})
			_ = conn.Close()
		}
	}()
}

func TestConcurrentDialsReachTheirOwnGuest(t *testing.T) {
	var group sync.WaitGroup
	for word := range byte(4) {
		namespace := create(t)
		standIn(t, namespace, word)
		for range 50 {
			group.Go(func() {
				conn, err := namespace.DialGuest(t.Context(), 80)
				if err != nil {
					t.Error(err)
					return
				}
				defer conn.Close()
				got := make([]byte, 1)
				if _, err := conn.Read(got); err != nil || got[0] != word {
					t.Errorf("guest %d answered as %d, error %v", word, got[0], err)
				}
			})
		}
	}
	group.Wait()

	home, err := os.Readlink("/proc/self/ns/net")
	check(t, err)
	threads, err := filepath.Glob("/proc/self/task/*/ns/net")
	check(t, err)
	for _, thread := range threads {
		if at, err := os.Readlink(thread); err == nil && at != home {
			t.Errorf("%s was left in %s", thread, at)
		}
	}
}

func TestDialsToASilentGuestHoldNoThreads(t *testing.T) {
	const dials = 200
	namespace := create(t)
	threads := pprof.Lookup("threadcreate")
	before := threads.Count()

	ctx, cancel := context.WithCancel(t.Context())
	var group sync.WaitGroup
	for started := range dials {
		group.Go(func() {
			if _, err := namespace.DialGuest(ctx, 80); !errors.Is(err, context.Canceled) {
				t.Errorf("a cancelled dial gave %v", err)
			}
		})
		for !t.Failed() && sockets(t, namespace) <= started {
			time.Sleep(100 * time.Microsecond)
		}
	}
	if made := threads.Count() - before; made > dials/2 {
		t.Errorf("%d waiting dials took %d threads", dials, made)
	}
	cancel()
	group.Wait()
}

func sockets(t *testing.T, namespace *tapnet.Namespace) int {
	var table []byte
	check(t, namespace.Do(func() (err error) {
		table, err = os.ReadFile("/proc/thread-self/net/tcp")
		return err
	}))
	return strings.Count(string(table), "\n") - 1
}

func TestDialRefusesABadPort(t *testing.T) {
	namespace := create(t)
	standIn(t, namespace, 0)
	for _, port := range []int{-1, 0, 65536 + 80} {
		if _, err := namespace.DialGuest(t.Context(), port); err == nil || !strings.Contains(err.Error(), "between 1 and 65535") {
			t.Errorf("port %d gave %v", port, err)
		}
	}
}
