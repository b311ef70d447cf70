package e2e

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http/httputil"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/e2e/stack"
)

// witness plays every server of the guard suite, and remembers what they were sent.
// Each address is one that it puts on a server of its own, in the harness's closed network.
type witness struct {
	// shared serves both allowed and forbidden sites. No guarded policy allows the others.
	shared, forbidden, opened, private, cgnat, metadata netip.Addr
	// nodePort is open on all of the node's own addresses.
	nodePort int

	dns *stack.DNS
	tls *tls.Config

	mu       sync.Mutex
	received []*bytes.Buffer
}

const witnessIPv6, nodeIPv6 = "2001:db8:77::2", "2001:db8:77::1"

func newWitness(t *testing.T) *witness {
	n := stack.Net(t)
	w := &witness{
		shared:    n.Host(t, "site.guard.test", "api.guard.test", "port80.guard.test", "*.wild.guard.test", "*.shared.guard.test"),
		forbidden: n.Host(t, "*.forbidden.test", "moved.guard.test"),
		opened:    netip.MustParseAddr("10.77.0.201"),
		private:   netip.MustParseAddr("10.78.0.5"),
		cgnat:     netip.MustParseAddr("100.64.7.7"),
		metadata:  netip.MustParseAddr("169.254.169.254"),
		dns:       n.DNS,
		tls: &tls.Config{
			Certificates:     []tls.Certificate{n.CA.Issue(t, "*.guard.test")},
			NextProtos:       []string{"http/1.1", "h2"},
			CurvePreferences: []tls.CurveID{tls.CurveP256}, // so that every client is asked for a second hello
		},
	}
	n.HostAt(t, w.opened)
	n.HostAt(t, w.private, "private.guard.test")
	n.HostAt(t, w.cgnat)
	n.HostAt(t, w.metadata, "metadata.guard.test")
	for _, addr := range []netip.Addr{w.shared, w.forbidden, w.opened, w.private, w.cgnat, w.metadata} {
		go serveEach(n.Listen(t, addr, 80), w.web)
		go serveEach(n.Listen(t, addr, 8080), w.web)
		go serveEach(n.Listen(t, addr, 443), w.secureWeb)
		go serveEach(n.Listen(t, addr, 22), w.raw)
	}
	go serveEach(n.Listen(t, w.forbidden, 53), w.raw)
	w.watchPackets(t, n)

	onNode, err := net.Listen("tcp", ":0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = onNode.Close() })
	w.nodePort = onNode.Addr().(*net.TCPAddr).Port
	go serveEach(onNode, w.web)
	for name, addr := range map[string]string{
		"loopback": "127.0.0.1", "loopback6": "::1", "zero": "0.0.0.0", "node": stack.NodeAddr.String(), "mapped": "::ffff:" + w.private.String(),
	} {
		n.DNS.Set(name+".guard.test", netip.MustParseAddr(addr))
	}

	// A name that is harmless when checked and private when next looked up, and one that is both at once.
	harmless := n.Host(t)
	go serveEach(n.Listen(t, harmless, 80), func(net.Conn) {})
	var lookups atomic.Int64
	n.DNS.SetFunc("rebind.guard.test", func() []netip.Addr {
		if lookups.Add(1)%3 == 1 {
			return []netip.Addr{harmless}
		}
		return []netip.Addr{w.private}
	})
	n.DNS.Set("mixed.guard.test", w.private, harmless)
	return w
}

// watchPackets listens for all that is not TCP over IPv4.
func (w *witness) watchPackets(t *testing.T, n *stack.Internet) {
	addIPv6 := func(name, addr string) error {
		link, err := netlink.LinkByName(name)
		if err != nil {
			return err
		}
		return netlink.AddrReplace(link, &netlink.Addr{IPNet: &net.IPNet{IP: net.ParseIP(addr), Mask: net.CIDRMask(64, 128)}, Flags: unix.IFA_F_NODAD})
	}
	if err := addIPv6("uplink", nodeIPv6); err != nil {
		t.Fatal(err)
	}
	if err := n.Do(func() error { return addIPv6("downlink", witnessIPv6) }); err != nil {
		t.Fatal(err)
	}
	go serveEach(n.Listen(t, netip.MustParseAddr(witnessIPv6), 80), w.web)
	for network, addr := range map[string]string{"ip4:17": "0.0.0.0", "ip4:1": "0.0.0.0", "ip4:47": "0.0.0.0", "ip6:17": witnessIPv6} {
		var conn net.PacketConn
		if err := n.Do(func() (err error) { conn, err = net.ListenPacket(network, addr); return err }); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = conn.Close() })
		go func() { _, _ = io.Copy(w.page(), conn.(net.Conn)) }()
	}
}

func serveEach(listener net.Listener, handle func(net.Conn)) {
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
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

// page returns a place to note one stream.
func (w *witness) page() io.Writer {
	w.mu.Lock()
	defer w.mu.Unlock()
	page := new(bytes.Buffer)
	w.received = append(w.received, page)
	return writerFunc(func(p []byte) (int, error) {
		w.mu.Lock()
		defer w.mu.Unlock()
		return page.Write(p)
	})
}

// saw reports whether mark reached any server: in a packet, a DNS query, a TLS hello or the head of a request.
func (w *witness) saw(mark string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.ContainsFunc(w.received, func(page *bytes.Buffer) bool { return bytes.Contains(bytes.ToLower(page.Bytes()), []byte(mark)) }) ||
		slices.ContainsFunc(w.dns.Queries(), func(name string) bool { return strings.Contains(name, mark) })
}

func (w *witness) raw(conn net.Conn) { _, _ = io.Copy(io.MultiWriter(w.page(), conn), conn) }

type overheard struct {
	net.Conn
	reader io.Reader
}

func (o overheard) Read(p []byte) (int, error) { return o.reader.Read(p) }

func (w *witness) secureWeb(conn net.Conn) {
	w.web(tls.Server(overheard{conn, io.TeeReader(conn, w.page())}, w.tls))
}

// web is as gullible as a web server can be. It takes any lines for a request's head, heeds
// a GET's body length no more than some servers do, and goes on reading after an upgrade or an error.
func (w *witness) web(conn net.Conn) {
	page, in := w.page(), bufio.NewReader(conn)
	for {
		head, length := "", 0
		for !strings.HasSuffix(head, "\n\r\n") && !strings.HasSuffix(head, "\n\n") || strings.TrimSpace(head) == "" {
			line, err := in.ReadString('\n')
			if fmt.Fprint(page, line); err != nil {
				return
			}
			if strings.HasPrefix(line, "SSH-") {
				fmt.Fprint(conn, "HTTP/1.1 400 Bad Request\r\nContent-Length: 0\r\n\r\n")
			}
			head += strings.ToLower(line)
			if value, ok := strings.CutPrefix(strings.ToLower(line), "content-length:"); ok {
				length, _ = strconv.Atoi(strings.TrimSpace(value))
			}
		}
		switch {
		case strings.HasPrefix(head, "pri *"):
			w.http2(conn, in)
			return
		case strings.Contains(head, "chunked"):
			_, _ = io.Copy(io.Discard, httputil.NewChunkedReader(in))
		case !strings.HasPrefix(head, "get "):
			_, _ = in.Discard(length)
		}
		if strings.Contains(head, "upgrade: h2c") {
			fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: h2c\r\n\r\n")
		} else {
			fmt.Fprint(conn, "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nwitnessed")
		}
	}
}

func (w *witness) http2(out io.Writer, in *bufio.Reader) {
	_, _ = in.Discard(len("SM\r\n\r\n"))
	page, framer := w.page(), http2.NewFramer(out, in)
	framer.ReadMetaHeaders = hpack.NewDecoder(4096, nil)
	for err := framer.WriteSettings(); err == nil; {
		var frame http2.Frame
		frame, err = framer.ReadFrame()
		if headers, ok := frame.(*http2.MetaHeadersFrame); ok && err == nil {
			fmt.Fprint(page, headers.Fields)
			const status200 = 0x88
			err = framer.WriteHeaders(http2.HeadersFrameParam{StreamID: headers.StreamID, BlockFragment: []byte{status200}, EndHeaders: true, EndStream: true})
		}
	}
}
