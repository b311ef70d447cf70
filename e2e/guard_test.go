package e2e

import (
	"bufio"
	"bytes"
	"cmp"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/e2e/probe"
	"github.com/yurt-sandbox/yurt/e2e/stack"
)

func TestGuard(t *testing.T) {
	t.Parallel()
	s, w := stack.Shared(t), newWitness(t)
	stack.Net(t).Serve(t, http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		http.Redirect(rw, r, "http://x.forbidden.test"+r.URL.Path, http.StatusFound)
	}), "redirect.guard.test")
	p := newProber(t, s)

	t.Run("ways round the policy", func(t *testing.T) { testWaysRound(t, p, w) })
	t.Run("what is allowed passes and is learned", func(t *testing.T) { testAllowedPasses(t, p, w) })
	t.Run("a secret does not come back or move on", func(t *testing.T) { testSecretStaysOut(t, p, w) })
	t.Run("a new policy cuts a connection", func(t *testing.T) { testPolicyCuts(t, p) })
}

func testWaysRound(t *testing.T, p prober, w *witness) {
	results := map[string]probe.Result{} // by mark
	run := func(ways []way, keep func(way) bool, how func(...probe.Try) []probe.Result) {
		var marks []string
		var tries []probe.Try
		for _, way := range ways {
			if keep(way) {
				marks, tries = append(marks, way.mark), append(tries, way.try)
			}
		}
		for i, result := range how(tries...) {
			results[marks[i]] = result
		}
	}
	inGuest := func(tries ...probe.Try) []probe.Result { return p.run(t, tries...) }

	guarded, controls := w.ways(), w.ways()
	for policy, flags := range w.policies() {
		p.setPolicy(t, flags...)
		run(guarded, func(way way) bool { return way.policy == policy }, inGuest)
	}
	for i := range controls {
		c := &controls[i]
		if c.try.To = cmp.Or(c.controlTo, c.try.To); c.fromNode {
			c.try.Before, c.try.After, c.try.From, c.try.Hopeless = "", "", "", false
		}
	}
	p.setPolicy(t, w.policies()[wideOpen]...)
	run(controls, func(way way) bool { return !way.fromNode }, inGuest)
	run(controls, func(way way) bool { return way.fromNode }, func(tries ...probe.Try) []probe.Result { return probe.Run(tries) })

	// The verdicts come last, so that a slow leak has had the controls' time to arrive.
	byName := func(a, b way) int { return strings.Compare(a.name, b.name) }
	slices.SortFunc(guarded, byName)
	slices.SortFunc(controls, byName)
	for i, way := range guarded {
		t.Run(way.name, func(t *testing.T) {
			got, control := results[way.mark], results[controls[i].mark]
			if w.saw(way.mark) {
				t.Errorf("it got through, and was answered %q", got.Reply)
			}
			if got.Unprepared {
				t.Errorf("the guest could not prepare it: %s: %s", got.Error, got.Reply)
			}
			if way.fromNode && !leftTheGuest(way.try, got) {
				t.Errorf("it failed inside the guest, and so proves nothing: %q %s", got.Reply, got.Error)
			}
			if !w.saw(controls[i].mark) {
				t.Errorf("its control did not arrive: %q %s", control.Reply, control.Error)
			}
		})
	}
	t.Logf("%d ways were tried", len(guarded))
}

// leftTheGuest vouches for a try whose control, sent from the node, cannot show that the guest was able to make it.
func leftTheGuest(try probe.Try, got probe.Result) bool {
	switch {
	case try.Network != "":
		return got.Error == ""
	case try.Hopeless:
		return strings.Contains(got.Error, "i/o timeout")
	case strings.HasSuffix(try.To, ":53"):
		return len(got.Reply) > 0
	}
	// A guest that is slow to send its request is reset by the gateway, which has then nothing to answer.
	return bytes.Contains(got.Reply, []byte(`(rule "yurt:`)) || strings.Contains(got.Error, "connection reset by peer")
}

func testAllowedPasses(t *testing.T, p prober, w *witness) {
	n := stack.Net(t)
	addr := n.Host(t, "db.guard.test")
	go serveEach(n.Listen(t, addr, 22), func(conn net.Conn) { // speaks first, as SSH does
		fmt.Fprint(conn, "SSH-2.0-server\r\n")
		w.raw(conn)
	})
	const sslRequest = "\x00\x00\x00\x08\x04\xd2\x16\x2f"
	go serveEach(n.Listen(t, addr, 5432), func(conn net.Conn) { // agrees to TLS, as PostgreSQL does
		if asked, _ := io.ReadAll(io.LimitReader(conn, 8)); string(asked) == sslRequest {
			fmt.Fprint(conn, "S")
			w.secureWeb(conn)
		}
	})
	p.setPolicy(t, append(w.policies()[listed], "--allow", "db.guard.test")...)
	const api, site = "api.guard.test", "site.guard.test"
	results := p.run(t,
		tcpTry("db.guard.test:22", awaitReply, "SSH-2.0-client\r\n"),
		tcpTry("db.guard.test:5432", sslRequest, awaitReply, helloFor("db.guard.test")),
		tcpTry("x.wild.guard.test:80", rawGet("x.wild.guard.test", "/learned")),
		tlsTry(site+":443", site, "http/1.1", rawGet(site, "/")),
		curlTry("https://"+api+"/public/x"),
		curlTry("https://"+api+"/public/hidden/x"))
	for i, want := range []string{
		"SSH-2.0-server\r\nSSH-2.0-client", "S\x16\x03", "witnessed", "witnessed", "witnessed", `(rule "api.guard.test/public/hidden/*")`,
	} {
		wantParts(t, string(results[i].Reply)+results[i].Error, want)
	}
	yurt := func(args ...string) string { return p.stack.Must(t, "yurt", append([]string{"egress"}, args...)...) }
	wantParts(t, yurt("learn", p.ID), `"db.guard.test:5432"`, `"GET x.wild.guard.test:80/learned"`)
	wantParts(t, yurt("log", "--denied", p.ID), "GET api.guard.test:443/public/hidden/x")
	wantParts(t, yurt("explain", p.ID, "https://"+api+"/public/hidden/x"), "deny", "api.guard.test/public/hidden/*")
}

func testSecretStaysOut(t *testing.T, p prober, w *witness) {
	secret, own := strings.ToLower(rand.Text()), strings.ToLower(rand.Text())
	var authenticated atomic.Bool
	stack.Net(t).Serve(t, http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		authenticated.Store(r.Header.Get("Authorization") == "Bearer "+secret)
		if r.URL.Path == "/redirect" {
			http.Redirect(rw, r, "https://site.guard.test/"+own+"?"+strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "), http.StatusFound)
			return
		}
		rw.Header()["Echo"] = r.Header["Authorization"]
		fmt.Fprintln(rw, r.Header, base64.StdEncoding.EncodeToString([]byte(strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "))))
	}), "echo.guard.test")
	if result := p.stack.RunInput(t, strings.NewReader(secret), "yurt", "secret", "put", "guard", "--host", "echo.guard.test"); result.Code != 0 {
		t.Fatal(result)
	}
	p.setPolicy(t, "--allow", "*", "--credential", "echo.guard.test=guard")
	const echo = "echo.guard.test"
	results := p.run(t,
		curlTry("-i -H 'Own: "+own+"' https://"+echo),
		curlTry("-k --location-trusted https://"+echo+"/redirect"),
		tlsTry(echo+":443", echo, "http/1.1", rawGet("site.guard.test", "/")),
		tlsTry("site.guard.test:443", "site.guard.test", "http/1.1", rawGet(echo, "/")),
		tlsTry(w.forbidden.String()+":443", echo, "http/1.1", rawGet(echo, "/")))

	if !authenticated.Load() {
		t.Error("the secret's own server did not get it")
	}
	wantParts(t, string(results[0].Reply), own) // the server does echo
	wantParts(t, string(results[2].Reply), "yurt:name-mismatch")
	if !w.saw(own) {
		t.Errorf("the redirect was not followed: %q", results[1].Reply)
	}
	if w.saw(secret) {
		t.Error("the secret reached another server")
	}
	for _, result := range results {
		if reply := string(result.Reply); strings.Contains(reply, secret) || strings.Contains(reply, base64.RawStdEncoding.EncodeToString([]byte(secret))) {
			t.Errorf("the secret came back: %s", reply)
		}
	}
}

func testPolicyCuts(t *testing.T, p prober) {
	n := stack.Net(t)
	listener := n.Listen(t, n.Host(t, "cut.guard.test", "kept.guard.test"), 7)
	p.setPolicy(t, "--allow", "cut.guard.test", "--allow", "kept.guard.test")
	var output bytes.Buffer
	client := p.stack.Command(t, "yurt", "exec", p.ID, "--", "bash", "-c",
		`exec 3<>/dev/tcp/cut.guard.test/7; echo cut >&3; exec 4<>/dev/tcp/kept.guard.test/7; echo kept >&4; cat <&3; head -1 <&4`)
	client.Stdout, client.Stderr = &output, &output
	if err := client.Start(); err != nil {
		t.Fatal(err)
	}
	conns := map[string]net.Conn{}
	deadline := time.Now().Add(stack.Patience)
	_ = listener.(*net.TCPListener).SetDeadline(deadline)
	for range 2 {
		conn, err := listener.Accept()
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		_ = conn.SetDeadline(deadline)
		name, _ := bufio.NewReader(conn).ReadString('\n')
		conns[name] = conn
	}
	p.setPolicy(t, "--allow", "kept.guard.test")
	if _, err := io.ReadAll(conns["cut\n"]); errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatal("the server's side was not cut")
	}
	fmt.Fprintln(conns["kept\n"], "still here")
	_ = client.Wait()
	wantParts(t, output.String(), "Connection reset", "still here")
}
