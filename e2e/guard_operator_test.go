package e2e

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/netip"
	"net/url"
	"strings"
	"sync"
	"testing"

	"github.com/yurt-sandbox/yurt/e2e/stack"
)

// TestGuardOperator is about what an operator sets and checks: a pool's policy, the node's settings, and the doctor.
func TestGuardOperator(t *testing.T) {
	t.Parallel()
	n := stack.Net(t)
	// Every address that the doctor's guest dials is a server of this test.
	for _, last := range []byte{1, 2, 3, 4, 5, 53} {
		addr := netip.AddrFrom4([4]byte{203, 0, 113, last})
		n.HostAt(t, addr)
		for _, port := range []uint16{22, 80, 3128} {
			go serveEach(n.Listen(t, addr, port), func(conn net.Conn) { fmt.Fprint(conn, "hello\n") })
		}
	}
	proxy, tunnels := serveProxy(t, n)
	// The doctor only asks about these ranges, and dials none of them.
	r := newPoolRig(t, stack.Options{Args: []string{
		"--upstream-proxy", proxy, "--allow-private", "169.254.169.254", "--allow-private", "127.0.0.0/8", "--allow-private", "192.168.0.0/16",
	}})
	s := r.stack
	r.runPool("name=narrow", "size=0", "template="+stack.Template(), "memory=512", `allow=["github"]`)

	t.Run("a pool's preset, by way of the upstream proxy", func(t *testing.T) {
		const download = "codeload.github.com"
		site := n.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "tarball") }), download, "other.operator.test")
		box := s.Sandbox(t, "--pool", "narrow", "--inspect")
		for _, wider := range [][]string{
			{"create", "--pool", "narrow", "--allow", "other.operator.test"},
			{"egress", "set", box.ID, "--allow", "*"},
			{"egress", "set", box.ID, "--allow", download}, // the pool has only its port 443
		} {
			wantParts(t, s.Run(t, "yurt", wider...).String(), "would widen the pool's policy")
		}
		got := box.Exec(t, "curl", "-sS", "https://"+download, "http://"+download, "https://other.operator.test")
		wantParts(t, got.String(), "tarball", "no allow rule", "Could not resolve host: other.operator.test")
		if _, used := tunnels.Load(site.String() + ":443"); !used {
			t.Error("the upstream proxy was not used")
		}
	})

	t.Run("the doctor passes what is sound", func(t *testing.T) {
		wantDoctor(t, stack.Shared(t), nil, 0, func(string) string { return "ok" })
		wantDoctor(t, s, []string{"--pool", "narrow"}, 0, func(string) string { return "ok" })
	})

	t.Run("the doctor finds each open guard", func(t *testing.T) {
		// An installation that says yes to a new policy, and keeps the old.
		api, _ := url.Parse(s.Addr)
		forgetful := httptest.NewServer(&httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
			if r.SetURL(api); r.In.Method == http.MethodPut {
				r.Out.Method, r.Out.Body, r.Out.ContentLength = http.MethodGet, nil, 0
			}
		}})
		defer forgetful.Close()
		broken := &stack.Stack{Vars: map[string]string{"YURT_ADDR": forgetful.URL, "YURT_TOKEN": s.Key}}
		wantDoctor(t, broken, nil, 1, func(guard string) string {
			if guard == "private ranges" {
				return "warning"
			}
			return "failed"
		})
	})
}

func wantDoctor(t *testing.T, s *stack.Stack, flags []string, code int, status func(guard string) string) {
	t.Helper()
	result := s.Run(t, "yurt", append([]string{"doctor", "--egress", "--json"}, flags...)...)
	var findings []struct{ Name, Status, Detail string }
	if err := json.Unmarshal([]byte(result.Stdout), &findings); err != nil || len(findings) < 16 || result.Code != code {
		t.Fatalf("want 16 findings and exit status %d; got %s", code, result)
	}
	for _, f := range findings[3:] { // after api, key and sandbox
		// A try that the gateway never saw fails too, but would not show that the doctor knows an open guard.
		if f.Status != status(f.Name) || strings.Contains(f.Detail, "never saw") {
			t.Errorf("want %s: %+v", status(f.Name), f)
		}
	}
}

// serveProxy runs a corporate proxy, and returns its URL and the set of addresses that it was asked for.
func serveProxy(t *testing.T, n *stack.Internet) (string, *sync.Map) {
	addr, tunnels := n.Host(t), new(sync.Map)
	go serveEach(n.Listen(t, addr, 3128), func(client net.Conn) {
		request, err := http.ReadRequest(bufio.NewReader(client))
		if err != nil || request.Method != http.MethodConnect {
			return
		}
		tunnels.Store(request.Host, true)
		server, err := net.Dial("tcp", request.Host)
		if err != nil {
			return
		}
		defer server.Close()
		fmt.Fprint(client, "HTTP/1.1 200 OK\r\n\r\n")
		go func() { _, _ = io.Copy(client, server) }()
		_, _ = io.Copy(server, client)
	})
	return fmt.Sprintf("http://%s:3128", addr), tunnels
}
