package egress

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/yurt-sandbox/yurt/internal/egress/audit"
	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/vault/vaulttest"
)

func TestLimits(t *testing.T) {
	const bandwidth = 1 << 20
	r := newRig(t, allowing("a.test"), limited(Limits{Connections: 2, HeaderBytes: 4 << 10, BytesPerSecond: bandwidth, DNSPerSecond: 20}))
	r.serveTCP(7, echo)
	served := r.describe()
	first, second := must(r.dial("a.test:7")), must(r.dial("a.test:7"))
	start := time.Now()
	r.want(roundTrip(first, strings.Repeat("\x00", bandwidth/4))+roundTrip(second, strings.Repeat("\x00", bandwidth/4)), "\x00\x00")
	if took := time.Since(start); took < 800*time.Millisecond { // a slow machine only makes it longer
		t.Errorf("a second's worth of bytes passed in %s", took)
	}
	if third, err := r.dial("a.test:7"); err == nil {
		r.want(roundTrip(third, "x\n"), "tcp ")
	}
	r.wantRule(ruleConnLimit)

	check(errors.Join(first.Close(), second.Close()))
	vaulttest.Eventually(t, "room for a connection, and then status 431", func() bool {
		return strings.HasPrefix(fetch(r.client(false), "GET", "http://a.test/"+strings.Repeat("x", 16<<10)), "431")
	})
	if served.Load() != 0 {
		t.Error("the oversized request was sent")
	}

	query, answered := must(new(dns.Msg).SetQuestion("a.test.", dns.TypeA).Pack()), 0
	for start = time.Now(); r.answer(query) != nil; answered++ {
		if float64(answered) > 20*(6+time.Since(start).Seconds()) {
			t.Fatalf("%d queries were answered", answered)
		}
	}
	r.wantRule(ruleDNSLimit)
}

func TestStreamsOfOneConnectionCountAsRequests(t *testing.T) {
	r := newRig(t, allowing("a.test"), limited(Limits{Connections: 2}))
	r.serveWeb(func(w http.ResponseWriter, request *http.Request) {
		w.(http.Flusher).Flush()
		<-request.Context().Done()
	})
	client := r.client(true)
	for range 2 {
		defer must(client.Get("http://a.test/")).Body.Close()
	}
	r.want(fetch(client, "GET", "http://a.test/"), "429", "2 requests under way")
}

func TestASandboxAtItsLimitsLeavesItsNeighbourAlone(t *testing.T) {
	greedy := newRig(t, allowing("a.test"), limited(Limits{Connections: 1, DNSPerSecond: 1, AuditBytes: 1 << 10}))
	greedy.serveTCP(7, echo)
	neighbour := greedy.neighbour()
	held := must(greedy.dial("a.test:7"))
	greedy.want(roundTrip(held, "mine\n"), "mine")
	if second, err := greedy.dial("a.test:7"); err == nil {
		greedy.want(roundTrip(second, "more\n"), "tcp ")
	}
	query := must(new(dns.Msg).SetQuestion("a.test.", dns.TypeA).Pack())
	for i := 0; greedy.answer(query) != nil; i++ {
		if i > 1000 {
			t.Fatal("queries are not limited")
		}
	}
	greedy.wantRule(audit.RuleFull)

	neighbour.want(roundTrip(must(neighbour.dial("a.test:7")), "hello\n"), "hello")
	var recorded []string
	for _, d := range neighbour.decisions() {
		recorded = append(recorded, fmt.Sprint(d.Verdict, " ", d.Protocol))
	}
	neighbour.want(strings.Join(recorded, ", "), "allow dns, allow tcp")
}

func TestARequestThatCannotBeReadIsRecorded(t *testing.T) {
	r := newRig(t, policy.Policy{Allow: []string{"a.test"}, Inspect: true}, limited(Limits{HeaderBytes: 1 << 10}))
	r.describe()
	for _, http2 := range []bool{false, true} { // these end well, and must leave no refusal
		client := r.client(http2)
		r.want(fetch(client, "GET", "https://a.test/")+fetch(client, "GET", "http://a.test/"), "[]200")
		client.CloseIdleConnections()
	}
	for status, header := range map[string]string{"400 Bad": "Host: b.test", "431 Request": "Long: " + strings.Repeat("x", 6<<10)} {
		conn := tls.Client(must(r.dial("a.test:443")), r.clientTLS("a.test"))
		fmt.Fprintf(conn, "GET / HTTP/1.1\r\nHost: a.test\r\n%s\r\n\r\n", header)
		reply, _ := io.ReadAll(conn)
		r.want(string(reply), status)
	}
	refusals := func() (count int) {
		for _, d := range r.decisions() {
			if d.Rule == policy.RuleUncheckable {
				count++
			}
		}
		return count
	}
	vaulttest.Eventually(t, "both to be recorded", func() bool { return refusals() >= 2 })
	if check(r.Close()); refusals() != 2 {
		t.Errorf("want two refusals in %+v", r.decisions())
	}
}
