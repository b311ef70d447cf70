package egress

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/miekg/dns"
	"go.uber.org/goleak"

	"github.com/yurt-sandbox/yurt/internal/egress/policy"
)

func TestDNSAsksNobody(t *testing.T) {
	r := newRig(t, allowing("*.a.test"))
	for _, network := range []string{"udp", "tcp"} {
		for _, c := range []struct {
			name           string
			kind           uint16
			rcode, answers int
		}{
			{"X.a.Test", dns.TypeA, dns.RcodeSuccess, 1},
			{"x.a.test", dns.TypeAAAA, dns.RcodeSuccess, 0},
			{"x.a.test", dns.TypeTXT, dns.RcodeSuccess, 0},
			{"b.test", dns.TypeA, dns.RcodeNameError, 0},
			{`b\.test\000.a.test`, dns.TypeA, dns.RcodeNameError, 0},
		} {
			if reply := must(r.ask(network, c.name, c.kind)); reply.Rcode != c.rcode || len(reply.Answer) != c.answers {
				t.Errorf("%s %+v: %v", network, c, reply)
			}
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.lookups) > 0 {
		t.Errorf("the resolver was asked for %v", r.lookups)
	}
}

func TestAStandInLooksPublicAndGivesWayToARuleForItsAddress(t *testing.T) {
	const first, unused = "28.198.0.1", "28.198.7.7"
	r := newRig(t, allowing("a.test", "0.0.0.0/0"))
	check(r.world.Do(func() error { return raise("peer", first+"/15", unused+"/15") }))
	check(raise("uplink", "28.199.0.1/15"))
	r.serveWeb(func(w http.ResponseWriter, request *http.Request) {
		fmt.Fprint(w, "reached ", request.Context().Value(http.LocalAddrContextKey))
	})
	lookUp := func() string { return must(r.ask("udp", "a.test", dns.TypeA)).Answer[0].(*dns.A).A.String() }

	if got := lookUp(); got != first || classify(netip.MustParseAddr(got)) != public {
		t.Errorf("the stand-in is %s", got)
	}
	r.get("http://a.test/", "reached "+serverAddr)
	r.get("http://"+first+"/", ruleMismatch)
	r.get("http://"+unused+"/", ruleUnknownAddr)

	check(r.SetPolicy(allowing("a.test", "28.198.0.0/16")))
	r.want(lookUp(), "198.18.0.1")
	r.get("http://a.test/", "reached "+serverAddr)
	r.get("http://"+first+"/", "reached "+first)
	r.get("http://"+unused+"/", "reached "+unused)
}

func TestAScopedPackageIsSentAsTheRuleReadsIt(t *testing.T) {
	r := newRig(t, policy.Policy{
		Allow: []string{"GET a.test/@acme/*", "GET a.test/@exact%2Fx", "GET a.test/files/*"}, Deny: []string{"a.test/@acme/secret"},
	})
	r.serveWeb(func(w http.ResponseWriter, request *http.Request) { fmt.Fprint(w, "got ", request.RequestURI) })
	for path, want := range map[string]string{
		"/@acme%2fx?write=true": "200 got /@acme/x?write=true", "/@acme%2Fx%2Fy": "200 got /@acme/x%2Fy",
		"/@exact%2fx": "200 got /@exact%2fx", "/files/@acme%2fx": "200 got /files/@acme%2fx",
		"/@acme%2fsecret": "403", "/@acme-2%2fx": "403", "/@acme%2f..%2fother": "403", "/@acme%252fx": "403", "/files%2fx": "403",
	} {
		r.get("https://a.test"+path, want)
	}
}

func TestTLSToAPassthroughHostIsNeverEnded(t *testing.T) {
	r := newRig(t, policy.Policy{Allow: []string{"a.test", "b.test", serverAddr}, Inspect: true},
		func(_ *rig, n *NodeConfig) { n.TLSPassthrough = []string{"a.test"} })
	r.serveWeb(func(http.ResponseWriter, *http.Request) {})
	// pinned shakes hands as a client that trusts only the server's own CA.
	pinned := func(address, name string) string {
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM(r.worldCA.pem)
		return fmt.Sprint(tls.Client(must(r.dial(address)), &tls.Config{RootCAs: roots, ServerName: name}).Handshake())
	}
	r.want(pinned("a.test:443", "a.test"), "<nil>")
	r.want(pinned("b.test:443", "b.test"), "unknown authority")
	r.want(pinned(serverAddr+":443", "a.test"), "unknown authority")

	check(r.SetPolicy(allowing("GET a.test/docs/*")))
	r.want(pinned("a.test:443", "a.test"), "access denied")
	r.want(must(r.Explain(t.Context(), "GET", "https://a.test/docs/")).Reason, "tls_passthrough")
}

func TestOtherProtocolsPass(t *testing.T) {
	r := newRig(t, allowing("a.test"))
	r.serveTCP(7, echo)
	r.serveTCP(25, func(conn net.Conn) {
		fmt.Fprint(conn, "220 hello\r\n")
		echo(conn)
	})
	for _, first := range []string{
		"SSH-2.0-test\r\n", "\x00\x00\x00\x08\x04\xd2\x16\x2f", "*1\r\n$4\r\nPING\r\n", "GET user:1\r\n", "no line ending", "\x16", strings.Repeat("A", 100_000),
	} {
		conn := must(r.dial("a.test:7"))
		if got := roundTrip(conn, first); got != first {
			t.Errorf("%.20q came back as %.80q", first, got)
		}
	}
	conn := must(r.dial("a.test:25"))
	r.want(string(must(io.ReadAll(io.LimitReader(conn, 11)))), "220 hello")
	fmt.Fprint(conn, "QUIT\r\n")
	check(conn.(*net.TCPConn).CloseWrite())
	r.want(string(must(io.ReadAll(conn))), "QUIT")
}

func TestSSHPassesOnAWebPortOnlyToAnSSHServer(t *testing.T) {
	r := newRig(t, allowing("a.test"))
	r.serveTCP(443, echo)
	received := make(chan string)
	r.serveTCP(80, func(conn net.Conn) {
		fmt.Fprint(conn, "HTTP/1.1 400 Bad Request\r\n\r\n")
		all, _ := io.ReadAll(conn)
		received <- string(all)
	})
	const sent = "SSH-2.0-test\r\nand more"
	r.want(roundTrip(must(r.dial("a.test:443")), sent), sent)
	r.want(roundTrip(must(r.dial("a.test:80")), sent), "reset")
	if got := <-received; strings.Contains(got, "more") {
		t.Errorf("the web server got %q", got)
	}
}

func TestALineThatSlowlyBecomesHTTPIsCut(t *testing.T) {
	r := newRig(t, allowing("a.test"))
	r.serveTCP(7, echo)
	for _, start := range []string{"G", strings.Repeat(" ", 3*maxFirstLine) + "G", strings.Repeat("G", 3*maxFirstLine)} {
		conn := must(r.dial("a.test:7"))
		r.want(roundTrip(conn, start), start)
		r.want(roundTrip(conn, "ET / HTTP/1.1\r\nHost: b.test\r\n\r\n"), "reset")
	}
}

func TestASecondHelloIsPassedIfItNamesTheSameServer(t *testing.T) {
	r := newRig(t, allowing("a.test"))
	config := r.serverTLS()
	config.CurvePreferences = []tls.CurveID{tls.CurveP384} // which no client offers a key for at first
	r.serveTCP(443, func(conn net.Conn) { echo(tls.Server(conn, config)) })
	conn := tls.Client(must(r.dial("a.test:443")), r.clientTLS("a.test"))
	if got := roundTrip(conn, "ping"); got != "ping" || !conn.ConnectionState().HelloRetryRequest {
		t.Errorf("got %q after %+v", got, conn.ConnectionState())
	}
}

func TestANewPolicyCutsOnlyWhatItRefuses(t *testing.T) {
	r := newRig(t, allowing("a.test", "b.test", serverAddr))
	r.serveTCP(7, echo)
	config := r.serverTLS()
	r.serveTCP(993, func(conn net.Conn) { echo(tls.Server(conn, config)) })
	r.serveWeb(func(w http.ResponseWriter, request *http.Request) {
		w.(http.Flusher).Flush()
		<-request.Context().Done()
	})
	kept := must(r.dial("b.test:7"))
	doomed := []net.Conn{must(r.dial("a.test:7")), must(r.dial(serverAddr + ":7")), tls.Client(must(r.dial("a.test:993")), r.clientTLS("a.test"))}
	for _, conn := range append(doomed, kept) {
		r.want(roundTrip(conn, "before\n"), "before")
	}
	download := must(r.client(false).Get("http://a.test/closed"))

	check(r.SetPolicy(allowing("a.test/open", "b.test")))
	for _, body := range []io.Reader{doomed[0], doomed[1], doomed[2], download.Body} {
		if _, err := io.ReadAll(body); !errors.Is(err, syscall.ECONNRESET) {
			t.Errorf("%T ended with %v", body, err)
		}
	}
	r.want(roundTrip(kept, "after\n"), "after")
	r.wantRule(ruleChanged)
}

func TestAClosedGatewayLetsNothingOutAndLeavesNothingBehind(t *testing.T) {
	r := newRig(t, policy.Policy{Allow: []string{"a.test"}, Inspect: true})
	r.serveTCP(7, echo)
	r.describe()
	inGuest := must(within(r, r.guest, func() (net.Listener, error) { return net.Listen("tcp4", ":8000") }))
	go func() { echo(must(inGuest.Accept())) }()
	inward := must(r.tap.DialGuest(t.Context(), 8000))
	defer inward.Close()
	r.want(roundTrip(inward, "in"), "in")
	r.get("http://a.test/", "200") // the servers have now all started
	before := goleak.IgnoreCurrent()
	outward := must(r.dial("a.test:7"))
	r.want(roundTrip(outward, "out\n"), "out")
	r.want(fetch(r.client(true), "GET", "https://a.test/"), "200")

	check(r.Close())
	r.want(roundTrip(outward, "out\n"), "tcp ")
	standIn := outward.RemoteAddr().String()
	if _, err := r.dial(standIn); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("with no gateway: %v", err)
	}
	goleak.VerifyNone(t, before)

	r.open(r.node)
	r.want(roundTrip(must(r.dial(standIn)), "again\n"), "again")
	r.want(roundTrip(inward, "still in"), "still in")
}

func TestOpeningARangeOpensNothingElse(t *testing.T) {
	r := newRig(t, allowing("*"))
	wide := must(NewNode(NodeConfig{AllowPrivate: []string{"0.0.0.0/0", "::/0", "169.254.170.2"}, ClosedPorts: []uint16{4650}}))
	// Only the check is run: nothing is dialled.
	for address, want := range map[string][2]class{
		serverAddr + ":4650": {public, public}, "[2001:db8::1]:80": {public, public},
		nodeAddr + ":80": {ownHost, public}, nodeAddr + ":4650": {ownHost, ownHost}, "127.8.8.8:4650": {loopback, ownHost},
		privateAddr + ":4650": {private, public}, "[fd00::1]:80": {private, public}, "[::1]:80": {loopback, public},
		"169.254.1.1:80": {linkLocal, public}, "100.64.0.1:80": {cgnat, public}, "240.0.0.1:80": {reserved, public},
		"169.254.169.254:80": {metadata, metadata}, "[fd00:ec2::254]:80": {metadata, metadata}, "168.63.129.16:80": {metadata, metadata},
		"[::ffff:169.254.169.254]:80": {metadata, metadata}, "169.254.170.2:80": {metadata, public},
		"0.0.0.0:80": {reserved, reserved}, "[::]:80": {reserved, reserved}, "224.0.0.1:80": {multicast, multicast},
		"[64:ff9b::a00:1]:80": {embedded, embedded}, "[2002:a00:1::]:80": {embedded, embedded}, "[::10.0.0.1]:80": {embedded, embedded},
	} {
		to := netip.MustParseAddrPort(address)
		for i, node := range []*Node{r.node, wide} {
			got := public
			if why := node.checkAddress(to.Addr(), to.Port()); why != nil {
				got = class(strings.TrimPrefix(why.rule, builtin))
			}
			if got != want[i] {
				t.Errorf("%s with %v opened: refused as %q, want %q", address, node.opened, got, want[i])
			}
		}
	}
}

func TestBadSettingsAreNamed(t *testing.T) {
	_, err := NewNode(NodeConfig{
		AllowPrivate: []string{"lan"}, Resolvers: []string{"dns"}, UpstreamCA: "/absent", UpstreamProxy: "socks5://me:hunter2@proxy:1", Limits: Limits{Connections: -1},
		TLSPassthrough: []string{"*"},
	})
	for _, want := range []string{"allow_private", "resolvers", "upstream_ca_file", "upstream_proxy", "negative", "tls_passthrough"} {
		if text := fmt.Sprint(err); !strings.Contains(text, want) || strings.Contains(text, "hunter2") {
			t.Errorf("want %q and no password in: %v", want, err)
		}
	}
}

func TestTheNameTableIsBoundedAndSurvivesRestarts(t *testing.T) {
	file := must(os.Create(filepath.Join(t.TempDir(), "names")))
	defer file.Close()
	table, m := must(openNameTable(file)), must(policy.NewMatcher(allowing("*"), allowing("*")))
	var given []netip.Addr
	for i := range 3*maxNames + 10 {
		given = append(given, must(table.address(m, fmt.Sprint("n", i))))
	}
	// As if the process had been killed before it cut off the old end of the file.
	must(file.WriteAt([]byte("7 n7\n"), table.size))
	for _, table := range []*nameTable{table, must(openNameTable(file))} {
		for i, addr := range given {
			name, known := table.name(m, addr)
			if known != (i >= len(given)-maxNames) || known && (name != fmt.Sprint("n", i) || must(table.address(m, name)) != addr) {
				t.Fatalf("%s, given for n%d, is %q", addr, i, name)
			}
		}
	}
	if last := standIn(m, placeOfSerial(standInCount-1)); !publicStandIns.Contains(last) || standIn(m, placeOfSerial(standInCount)) != given[0] {
		t.Errorf("the addresses end at %s", last)
	}
}
