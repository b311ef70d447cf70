package stack

import (
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/dev"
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

// Listen opens a TCP port in the Internet until the test ends.
func (n *Internet) Listen(t testing.TB, addr netip.Addr, port uint16) (listener net.Listener) {
	t.Helper()
	err := n.Do(func() (err error) {
		listener, err = net.Listen("tcp", netip.AddrPortFrom(addr, port).String())
		return err
	})
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

// Serve puts a web site at a new public address: HTTP on port 80, and HTTPS
// with HTTP/2 on 443, under a certificate for the names and the address.
func (n *Internet) Serve(t testing.TB, handler http.Handler, names ...string) netip.Addr {
	t.Helper()
	addr := n.Host(t, names...)
	n.ServeAt(t, addr, handler, names...)
	return addr
}

// ServeAt is Serve at an address from Host or HostAt.
func (n *Internet) ServeAt(t testing.TB, addr netip.Addr, handler http.Handler, names ...string) {
	t.Helper()
	cert := n.CA.Issue(t, append([]string{addr.String()}, names...)...)
	plain, secure := n.Listen(t, addr, 80), n.Listen(t, addr, 443)
	server := &http.Server{
		Handler:           handler,
		TLSConfig:         &tls.Config{Certificates: []tls.Certificate{cert}, NextProtos: []string{"h2", "http/1.1"}},
		ReadHeaderTimeout: Patience,
		ErrorLog:          slog.NewLogLogger(slog.DiscardHandler, slog.LevelError),
	}
	go func() { _ = server.Serve(plain) }()
	go func() { _ = server.ServeTLS(secure, "", "") }()
	t.Cleanup(func() { _ = server.Close() })
}

// Client is an HTTP client on the node that trusts the Internet's CA.
func (n *Internet) Client() *http.Client {
	return &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: n.CA.Pool}, ForceAttemptHTTP2: true}}
}

// Start runs a server program in the Internet until the test ends, and shows its output if the test fails.
func (n *Internet) Start(t testing.TB, cmd *exec.Cmd) {
	t.Helper()
	log, err := os.Create(filepath.Join(t.TempDir(), "output"))
	must(t, err)
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Setpgid = true
	must(t, n.Do(cmd.Start))
	t.Cleanup(func() {
		group := -cmd.Process.Pid
		_ = syscall.Kill(group, syscall.SIGINT)
		force := time.AfterFunc(2*time.Second, func() { _ = syscall.Kill(group, syscall.SIGKILL) })
		defer force.Stop()
		_ = cmd.Wait()
		if t.Failed() {
			t.Logf("the output of %s ends with:\n%s", cmd, dev.Tail(log.Name(), 20))
		}
	})
}

// WaitForPort waits until the node can connect to a TCP port.
func WaitForPort(t testing.TB, addr netip.Addr, port uint16) {
	t.Helper()
	target := netip.AddrPortFrom(addr, port).String()
	Eventually(t, target+" to open", func() error { return dial(target) })
}
