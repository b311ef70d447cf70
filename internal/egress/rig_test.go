package egress

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/miekg/dns"
	"github.com/vishvananda/netlink"

	"github.com/yurt-sandbox/yurt/internal/egress/audit"
	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/needs"
	"github.com/yurt-sandbox/yurt/internal/tapnet"
)

const (
	insideVar = "YURT_TEST_EGRESS_INSIDE"
	patience  = time.Minute

	nodeAddr, serverAddr, privateAddr = "11.88.0.1", "11.88.0.2", "10.88.0.2"
)

// TestMain runs the tests in a network namespace with no route out.
func TestMain(m *testing.M) {
	flag.Parse()
	if testing.Short() || os.Geteuid() != 0 || os.Getenv(insideVar) != "" {
		os.Exit(m.Run())
	}
	runtime.LockOSThread() // the death signal follows the thread that forked
	inside := exec.Command("/proc/self/exe", os.Args[1:]...)
	inside.Env, inside.Stdout, inside.Stderr = append(os.Environ(), insideVar+"=1"), os.Stdout, os.Stderr
	inside.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGKILL}
	if err := inside.Run(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// rig is a gateway between two namespaces: one stands in for the guest, and one holds the servers.
// Every name resolves to serverAddr, but those under "private." to privateAddr and those under "node." to nodeAddr.
type rig struct {
	testing.TB
	*Gateway
	config            Config
	settings          NodeConfig
	dir               string
	guest, world, tap *tapnet.Namespace
	// The gateway trusts worldCA, and the guest trusts that and the broker's.
	worldCA, brokerCA *testCA

	mu      sync.Mutex
	lookups []string
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func allowing(rules ...string) policy.Policy { return policy.Policy{Allow: rules} }

func newRig(t testing.TB, p policy.Policy, adjust ...func(*rig, *NodeConfig)) *rig {
	needs.Root(t, "to make network namespaces")
	if os.Getenv(insideVar) == "" {
		t.Fatal("the test is not in TestMain's network namespace")
	}
	r := &rig{TB: t, worldCA: newCA(t), brokerCA: newCA(t)}
	r.world = r.namespace()
	r.linkGuest()
	check(errors.Join(raise("lo"), cable("uplink", r.world, nodeAddr+"/24", "10.88.0.1/24")))
	t.Cleanup(func() { check(netlink.LinkDel(must(netlink.LinkByName("uplink")))) })
	check(r.world.Do(func() error { return raise("peer", serverAddr+"/24", privateAddr+"/24") }))
	r.serveDNS()

	r.dir = t.TempDir()
	r.config = Config{
		SandboxID: "box",
		Pool:      allowing("*"), Policy: p, Broker: &fakeBroker{ca: r.brokerCA}, Logger: slog.New(slog.DiscardHandler),
	}
	r.settings = NodeConfig{Resolvers: []string{serverAddr}, UpstreamCA: r.worldCA.file}
	for _, f := range adjust {
		f(r, &r.settings)
	}
	r.open(must(NewNode(r.settings)))
	t.Cleanup(func() { check(r.Close()) })
	return r
}

func (r *rig) auditPath() string { return filepath.Join(r.dir, "audit") }

func (r *rig) open(node *Node) {
	check(InstallFirewall(r.tap))
	r.Gateway = must(node.Open(r.config, must(OpenFiles(r.dir, r.auditPath(), r.tap))))
}

func (r *rig) linkGuest() {
	r.guest, r.tap = r.namespace(), r.namespace()
	check(r.tap.Do(func() error { return cable(tapnet.Tap, r.guest, guest.HostAddr+"/29") }))
	check(r.guest.Do(func() error {
		return errors.Join(raise("peer", guest.Addr+"/29"), netlink.RouteAdd(&netlink.Route{Gw: net.ParseIP(guest.HostAddr)}))
	}))
}

// neighbour is a second sandbox on the same node.
func (r *rig) neighbour() *rig {
	other := &rig{TB: r.TB, config: r.config, settings: r.settings, dir: r.TempDir(), worldCA: r.worldCA, brokerCA: r.brokerCA}
	other.linkGuest()
	other.open(r.node)
	r.Cleanup(func() { check(other.Close()) })
	return other
}

func limited(limits Limits) func(*rig, *NodeConfig) {
	return func(_ *rig, n *NodeConfig) { n.Limits = limits }
}

// namespace returns a sandbox's namespace less its tap, for which a veth will stand in.
func (r *rig) namespace() *tapnet.Namespace {
	path := filepath.Join(r.TempDir(), "netns")
	ns := must(tapnet.Create(path, 0))
	r.Cleanup(func() { check(errors.Join(ns.Close(), tapnet.Remove(path))) })
	check(ns.Do(func() error { return netlink.LinkDel(must(netlink.LinkByName(tapnet.Tap))) }))
	return ns
}

func cable(name string, to *tapnet.Namespace, addrs ...string) error {
	veth := netlink.NewVeth(netlink.NewLinkAttrs())
	veth.Name, veth.PeerName, veth.PeerNamespace = name, "peer", netlink.NsFd(to.Fd())
	return errors.Join(netlink.LinkAdd(veth), raise(name, addrs...))
}

func raise(name string, addrs ...string) error {
	link := must(netlink.LinkByName(name))
	for _, addr := range addrs {
		check(netlink.AddrAdd(link, must(netlink.ParseAddr(addr))))
	}
	return netlink.LinkSetUp(link)
}

func within[T io.Closer](r *rig, ns *tapnet.Namespace, open func() (T, error)) (opened T, err error) {
	if err = ns.Do(func() (err error) { opened, err = open(); return err }); err == nil {
		r.Cleanup(func() { _ = opened.Close() })
	}
	return opened, err
}

func (r *rig) serveDNS() {
	conn := must(within(r, r.world, func() (net.PacketConn, error) { return net.ListenPacket("udp", serverAddr+":53") }))
	go func() {
		_ = dns.ActivateAndServe(nil, conn, dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
			name, addr := query.Question[0].Name, serverAddr
			r.mu.Lock()
			r.lookups = append(r.lookups, name)
			r.mu.Unlock()
			if strings.HasPrefix(name, "private.") {
				addr = privateAddr
			} else if strings.HasPrefix(name, "node.") {
				addr = nodeAddr
			}
			reply := new(dns.Msg).SetReply(query)
			reply.Answer = []dns.RR{must(dns.NewRR(name + " 0 A " + addr))}
			_ = w.WriteMsg(reply)
		}))
	}()
}

func (r *rig) listen(port int) net.Listener {
	return must(within(r, r.world, func() (net.Listener, error) { return net.Listen("tcp4", fmt.Sprint(":", port)) }))
}

// serveTCP handles each connection to a port of the world.
func (r *rig) serveTCP(port int, handle func(net.Conn)) {
	listener := r.listen(port)
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				handle(conn)
			}()
		}
	}()
}

func echo(conn net.Conn) { _, _ = io.Copy(conn, conn) }

func (r *rig) serverTLS() *tls.Config {
	return &tls.Config{Certificates: []tls.Certificate{r.worldCA.issue("a.test", "b.test", "private.a.test", serverAddr)}}
}

// serveWeb serves ports 80, 8080 and 443 of the world, each with HTTP/1 and HTTP/2.
func (r *rig) serveWeb(handler http.HandlerFunc) {
	server := &http.Server{Handler: handler, TLSConfig: r.serverTLS(), ErrorLog: quiet, Protocols: new(http.Protocols)}
	server.TLSConfig.NextProtos = []string{"h2", "http/1.1"}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetHTTP2(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	for _, listener := range []net.Listener{r.listen(80), r.listen(8080), tls.NewListener(r.listen(443), server.TLSConfig.Clone())} {
		go func() { _ = server.Serve(listener) }()
	}
	r.Cleanup(func() { _ = server.Close() })
}

// ask sends a query from the guest.
func (r *rig) ask(network, name string, kind uint16) (*dns.Msg, error) {
	conn := must(within(r, r.guest, func() (net.Conn, error) { return net.Dial(network, guest.HostAddr+":53") }))
	defer conn.Close()
	reply, _, err := (&dns.Client{Timeout: patience}).ExchangeWithConn(new(dns.Msg).SetQuestion(dns.Fqdn(name), kind), &dns.Conn{Conn: conn})
	return reply, err
}

// dial connects from the guest.
func (r *rig) dial(address string) (net.Conn, error) {
	host, port, _ := net.SplitHostPort(address)
	if _, err := netip.ParseAddr(host); err != nil {
		reply, err := r.ask("udp", host, dns.TypeA)
		if err != nil || len(reply.Answer) == 0 {
			return nil, errors.Join(errors.New("no such host"), err)
		}
		host = reply.Answer[0].(*dns.A).A.String()
	}
	conn, err := within(r, r.guest, func() (net.Conn, error) { return net.DialTimeout("tcp", host+":"+port, patience) })
	if err != nil {
		return nil, err
	}
	return conn, conn.SetDeadline(time.Now().Add(patience))
}

func (r *rig) clientTLS(name string) *tls.Config {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(slices.Concat(r.worldCA.pem, r.brokerCA.pem))
	return &tls.Config{RootCAs: roots, ServerName: name}
}

// client is an HTTP client in the guest.
func (r *rig) client(http2 bool) *http.Client {
	transport := &http.Transport{
		DialContext:     func(_ context.Context, _, address string) (net.Conn, error) { return r.dial(address) },
		TLSClientConfig: r.clientTLS(""), Protocols: new(http.Protocols),
	}
	transport.Protocols.SetHTTP1(!http2)
	transport.Protocols.SetHTTP2(http2)
	transport.Protocols.SetUnencryptedHTTP2(http2)
	return &http.Client{Transport: transport}
}

// fetch returns "STATUS BODY", or the error.
func fetch(client *http.Client, method, url string) string {
	response, err := client.Do(must(http.NewRequest(method, url, nil)))
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return fmt.Sprint(response.StatusCode, " ", string(body))
}

func (r *rig) want(got string, parts ...string) {
	r.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) {
			decisions := r.decisions()
			r.Errorf("want %.200q in %.400q\nthe last decisions: %+v", part, got, decisions[max(0, len(decisions)-2):])
		}
	}
}

func (r *rig) get(url string, parts ...string) {
	r.Helper()
	r.want(fetch(r.client(false), "GET", url), parts...)
}

func (r *rig) decisions() []audit.Decision { return must(audit.Read(r.auditPath())) }

func (r *rig) wantRule(rule string) {
	r.Helper()
	if !slices.ContainsFunc(r.decisions(), func(d audit.Decision) bool { return d.Rule == rule }) {
		r.Errorf("no decision by %s in %+v", rule, r.decisions())
	}
}
