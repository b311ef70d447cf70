package egress

import (
	"bufio"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/coder/websocket"

	"github.com/yurt-sandbox/yurt/internal/egress/audit"
	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/fault"
)

var withKey = policy.Policy{Credentials: []policy.Credential{{Host: "a.test", Secret: "key", Env: "KEY"}}}

// describe serves a line about each request, and counts them.
func (r *rig) describe() *atomic.Int64 {
	var count atomic.Int64
	r.serveWeb(func(w http.ResponseWriter, request *http.Request) {
		count.Add(1)
		fmt.Fprintf(w, "served %s%s [%s]", request.Host, request.RequestURI, request.Header.Get("Authorization"))
	})
	return &count
}

func TestWebProtocolsPass(t *testing.T) {
	r := newRig(t, policy.Policy{})
	next := make(chan struct{})
	r.serveWeb(func(w http.ResponseWriter, request *http.Request) {
		switch request.URL.Path {
		case "/events":
			w.Header().Set("Content-Type", "text/event-stream")
			fmt.Fprint(w, "data: first\n\n")
			w.(http.Flusher).Flush()
			<-next
		case "/socket":
			conn := must(websocket.Accept(w, request, nil))
			echo(websocket.NetConn(request.Context(), conn, websocket.MessageText))
		default:
			w.Header().Set("Trailer", "Sum")
			sum := sha256.New()
			fmt.Fprint(w, must(io.Copy(sum, request.Body)))
			w.Header().Set("Sum", fmt.Sprintf("%x", sum.Sum(nil)))
		}
	})
	for _, inspect := range []bool{false, true} {
		check(r.SetPolicy(policy.Policy{Allow: []string{"a.test"}, Inspect: inspect}))
		for _, site := range []string{"http://a.test", "http://a.test:8080", "https://a.test"} {
			for _, http2 := range []bool{false, true} {
				client, sum := r.client(http2), sha256.New()
				upload := must(client.Post(site, "", io.TeeReader(io.LimitReader(rand.Reader, 8<<20), sum)))
				r.want(fmt.Sprint(string(must(io.ReadAll(upload.Body))), " ", upload.Trailer.Get("Sum"), " ", upload.ProtoMajor == 2),
					fmt.Sprintf("%d %x %t", 8<<20, sum.Sum(nil), http2))

				events := must(client.Get(site + "/events"))
				r.want(must(bufio.NewReader(events.Body).ReadString('\n')), "data: first")
				next <- struct{}{} // the stream ends only once its first event has arrived
			}
			socket, _, err := websocket.Dial(t.Context(), site+"/socket", &websocket.DialOptions{HTTPClient: r.client(false)})
			check(err)
			r.want(roundTrip(websocket.NetConn(t.Context(), socket, websocket.MessageText), "ping"), "ping")
		}
		var read bool
		for _, d := range r.decisions() {
			read = read || d.Protocol == audit.HTTPS
		}
		if read != inspect {
			t.Errorf("with inspect %t, requests inside TLS were read: %t", inspect, read)
		}
	}
}

// roundTrip sends text to an echoing server, and returns what comes back or the error.
func roundTrip(conn net.Conn, text string) string {
	go func() { _, _ = io.WriteString(conn, text) }()
	reply := make([]byte, len(text))
	if _, err := io.ReadFull(conn, reply); err != nil {
		return err.Error()
	}
	return string(reply)
}

func TestAnOverrideCannotGetRoundARule(t *testing.T) {
	r := newRig(t, allowing("GET,POST a.test/*", "PUT b.test/mine/*"))
	served := r.describe()
	for _, query := range []string{
		"a=1;_method=DELETE", "_method=DELETE;", strings.Repeat("&", 10001) + "_method=DELETE", "_method=DELETE%zz",
		"%5fMethod=DELETE", ".method=DELETE", "+_method=DELETE", "_method%00x=DELETE", "_method[]=DELETE", "[_method]=DELETE", "%24httpMethod=DELETE",
	} {
		r.want(fetch(r.client(false), "POST", "http://a.test/x?"+query), "403", "could get round")
		r.want(must(r.Explain(t.Context(), "POST", "http://a.test/x?"+query)).Reason, "could get round")
	}
	copyTo := func(method, url string) int {
		request := must(http.NewRequest(method, url, nil))
		request.Header.Set("X-Amz-Copy-Source", "/yours/x")
		response := must(r.client(false).Do(request))
		defer response.Body.Close()
		return response.StatusCode
	}
	if status := copyTo("PUT", "http://b.test/mine/x"); status != http.StatusForbidden || served.Load() != 0 {
		t.Errorf("a copy from another path got %d, and the server got %d requests", status, served.Load())
	}
	if status := copyTo("POST", "http://a.test/x?payment_method=card&q=_method"); status != http.StatusOK {
		t.Errorf("a request that gets round nothing got %d", status)
	}
}

func TestABlockedRequestIsToldTheRule(t *testing.T) {
	r := newRig(t, policy.Policy{Allow: []string{"GET a.test/open/*", "b.test:22", "*.a.test"}, Deny: []string{"a.test/open/not"}})
	served := r.describe()
	r.get("https://a.test/open/x?a=1;b=%zz", "200 served a.test/open/x?a=1;b=%zz")
	for _, scheme := range []string{"http://", "https://"} {
		r.get(scheme+"a.test/closed", "403 yurt blocked", `"yurt:default"`)
		r.get(scheme+"a.test/open/not", "403", `"a.test/open/not"`)
		r.get(scheme+"a.test/open/../closed", "403", "dot segment")
		r.get(scheme+"a.test/open/x?_method=DELETE", "403", "_method")
		r.get(scheme+"b.test/", "403", `"yurt:default"`)
		r.get(scheme+"private.a.test/", "403", `"yurt:private"`)
	}
	r.get("http://"+serverAddr, "403", `"yurt:default"`)
	r.get("https://"+serverAddr, "access denied")
	r.get("http://c.test", "no such host")
	r.get("http://x.a.test:81", "502", "connection refused")
	if served.Load() != 1 {
		t.Errorf("the server got %d requests", served.Load())
	}
}

func TestARequestIsKeptToItsSiteOnlyWhereTheSiteMatters(t *testing.T) {
	r := newRig(t, policy.Policy{})
	r.serveWeb(func(w http.ResponseWriter, request *http.Request) {
		fmt.Fprintf(w, "%s %v %q", must(io.ReadAll(request.Body)), request.TransferEncoding, request.Header.Get("X-Host"))
	})
	for rule, want := range map[string]string{"a.test": `query [chunked] ""`, "*": `query [] "b.test"`} {
		check(r.SetPolicy(allowing(rule)))
		request := must(http.NewRequest(http.MethodGet, "http://a.test/", strings.NewReader("query")))
		request.Header.Set("X-Host", "b.test")
		r.want(string(must(io.ReadAll(must(r.client(false).Do(request)).Body))), want)
	}
}

func TestInjection(t *testing.T) {
	r := newRig(t, withKey)
	served := r.describe()
	r.get("https://a.test/x?token=hunter2", "[value-of-key]")
	last := r.decisions()[len(r.decisions())-1]
	r.want(fmt.Sprintln(last.Sandbox, last.Verdict, last.Destination(), last.Address, last.Rule, last.Secrets, last.Env),
		"box allow a.test:443/x "+serverAddr+" credential a.test [key] map[key:KEY]")
	if log := string(must(os.ReadFile(r.auditPath()))); strings.Contains(log, "hunter2") || strings.Contains(log, "value-of") {
		t.Errorf("the audit log holds too much: %s", log)
	}
	r.get("http://a.test/", "served a.test/ []")

	r.broker.(*fakeBroker).err = fault.New(fault.Unavailable, "Vault is sealed")
	r.get("https://a.test/", "503", "Vault is sealed; the request was not sent")
	if served.Load() != 2 {
		t.Errorf("the server got %d requests", served.Load())
	}
}

func TestNothingIsSentToAServerThatCannotProveItsName(t *testing.T) {
	r := newRig(t, withKey, func(r *rig, n *NodeConfig) { n.UpstreamCA = newCA(r).file })
	served := r.describe()
	r.get("https://a.test/", "502", "certificate is not trusted")
	if served.Load() != 0 {
		t.Error("the request was sent")
	}
}

func TestAtTheAuditLimitAnInjectionIsRefused(t *testing.T) {
	r := newRig(t, withKey, limited(Limits{AuditBytes: 8 << 10}))
	served, client := r.describe(), r.client(true)
	reply := "200"
	for tries := 0; strings.HasPrefix(reply, "200") && tries < 100; tries++ {
		reply = fetch(client, "GET", "https://a.test/")
	}
	r.want(reply, "503", audit.RuleFull)
	var recorded int64
	for _, d := range r.decisions() {
		recorded += int64(len(d.Secrets))
	}
	if recorded == 0 || recorded != served.Load() {
		t.Errorf("%d injections are recorded, and the server got %d", recorded, served.Load())
	}
}

func TestWithoutABrokerWhatMustBeReadIsRefused(t *testing.T) {
	r := newRig(t, allowing("GET a.test"), func(r *rig, _ *NodeConfig) { r.config.Broker = nil })
	r.describe()
	r.get("http://a.test/", "200")
	r.get("https://a.test/", "access denied")
	r.want(fmt.Sprint(r.SetPolicy(withKey)), "yurt_egress")
}

func TestExplainAgreesWithWhatHappens(t *testing.T) {
	r := newRig(t, policy.Policy{Allow: []string{"GET a.test/open/*", "*.a.test", "b.test:443"}, Credentials: withKey.Credentials})
	r.describe()
	for _, url := range []string{
		"https://a.test/open/x", "https://a.test/closed", "http://a.test/open/", "https://b.test/", "http://b.test/",
		"http://private.a.test/", "http://node.a.test/", "http://c.test/", "http://" + serverAddr,
	} {
		said := must(r.Explain(t.Context(), "", url))
		fetch(r.client(false), "GET", url)
		done := r.decisions()[len(r.decisions())-1]
		r.want(fmt.Sprintln(url, said.Verdict, said.Rule, said.Secrets), fmt.Sprintln(url, done.Verdict, done.Rule, done.Secrets))
	}
	for _, url := range []string{"tcp://a.test", "http://0x7f.1/", "http://a.test:99999", "%"} {
		if _, err := r.Explain(t.Context(), "", url); fault.CodeOf(err) != fault.Invalid {
			t.Errorf("%s: %v", url, err)
		}
	}
}

func TestUpstreamProxy(t *testing.T) {
	r := newRig(t, policy.Policy{Allow: []string{"*"}, Credentials: withKey.Credentials}, func(_ *rig, n *NodeConfig) {
		n.UpstreamProxy, n.AllowPrivate = "http://me:secret@"+privateAddr+":3128", []string{privateAddr}
	})
	r.describe()
	asked := make(chan string, 10)
	r.serveTCP(3128, func(conn net.Conn) {
		request := must(http.ReadRequest(bufio.NewReader(conn)))
		asked <- request.Method + " " + request.Host + " " + request.Header.Get("Proxy-Authorization")
		server, err := within(r, r.world, func() (net.Conn, error) { return net.Dial("tcp", request.Host) })
		if err != nil {
			fmt.Fprint(conn, "HTTP/1.1 403 Forbidden\r\n\r\n")
			return
		}
		fmt.Fprint(conn, "HTTP/1.1 200 OK\r\n\r\n")
		go func() { _, _ = io.Copy(server, conn) }()
		_, _ = io.Copy(conn, server)
	})
	r.get("http://private.a.test/", "200 served") // and not through the proxy
	r.get("https://a.test/", "[value-of-key]")
	r.want(<-asked, "CONNECT "+serverAddr+":443 Basic bWU6c2VjcmV0")
	r.get("https://b.test/", "200 served")
	r.get("http://b.test:81/", "502", "proxy answered CONNECT with status 403")
}
