package egress

import (
	"context"
	"crypto/tls"
	"io"
	"math"
	"net"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/vault"
	"github.com/yurt-sandbox/yurt/vault/vaulttest"
)

// unbounded lifts the limits that a benchmark would reach. Bytes and lines are still counted.
var unbounded = limited(Limits{BytesPerSecond: math.MaxInt, AuditBytes: math.MaxInt64})

// medians runs the steps in turn, so that all meet the same load, and returns the median seconds of each.
func medians(b *testing.B, steps ...func()) []float64 {
	times := make([][]float64, len(steps))
	for b.Loop() {
		for i, step := range steps {
			start := time.Now()
			step()
			times[i] = append(times[i], time.Since(start).Seconds())
		}
	}
	var middle []float64
	for _, each := range times {
		slices.Sort(each)
		middle = append(middle, each[len(each)/2])
	}
	b.ReportMetric(0, "ns/op")
	return middle
}

// BenchmarkPassedThroughTLS downloads over a direct connection and through the gateway. The aim is a ratio of at least 0.5.
func BenchmarkPassedThroughTLS(b *testing.B) {
	const size = 64 << 20
	r := newRig(b, allowing("a.test"), unbounded)
	r.isolate(nil, "")
	config, payload := r.serverTLS(), make([]byte, size)
	r.serveTCP(443, func(plain net.Conn) {
		for conn, ask := tls.Server(plain, config), make([]byte, 1); ; {
			if _, err := conn.Read(ask); err != nil {
				return
			}
			_, _ = conn.Write(payload)
		}
	})
	download := func(plain net.Conn) func() {
		check(plain.SetDeadline(time.Time{}))
		b.Cleanup(func() { _ = plain.Close() })
		conn, into := tls.Client(plain, r.clientTLS("a.test")), make([]byte, size)
		return func() {
			must(conn.Write([]byte{1}))
			must(io.ReadFull(conn, into))
		}
	}
	took := medians(b, download(must(net.Dial("tcp", serverAddr+":443"))), download(must(r.dial("a.test:443"))))
	b.ReportMetric(size/took[0]/1e6, "direct-MB/s")
	b.ReportMetric(size/took[1]/1e6, "gateway-MB/s")
	b.ReportMetric(took[0]/took[1], "gateway/direct")
}

// BenchmarkInjectedRequest sets a request with a secret from a real Vault beside a direct request and one
// read of that secret, all on kept connections. The aim is a ratio of at most 2.
func BenchmarkInjectedRequest(b *testing.B) {
	r, server := newRig(b, withKey, unbounded), vaulttest.Start(b)
	server.Put(b, "key", "a-value-of-a-likely-length-0123456789", vault.Binding{Hosts: []string{"a.test"}})
	r.brokerCA.pem = must(server.Node(b).CA(b.Context(), vaulttest.Tenant))
	r.isolate(&server.Config, server.Sandbox(b, vaulttest.Tenant).JWTFile)
	body := make([]byte, 1<<10)
	r.serveWeb(func(w http.ResponseWriter, request *http.Request) {
		if request.Header.Get("Authorization") == "" {
			w.WriteHeader(http.StatusUnauthorized)
		}
		_, _ = w.Write(body)
	})
	direct := r.client(false)
	direct.Transport.(*http.Transport).DialContext = func(context.Context, string, string) (net.Conn, error) {
		return net.Dial("tcp", serverAddr+":443")
	}
	request := func(client *http.Client, status string) func() {
		return func() {
			if got := fetch(client, "GET", "https://a.test/"); got[:3] != status {
				b.Fatal(got)
			}
		}
	}
	took := medians(b, request(direct, "401"), request(r.client(false), "200"), func() {
		if must(server.Root.Logical().Read("secret/data/yurt/default/secrets/key")) == nil {
			b.Fatal("the secret is not there")
		}
	})
	b.ReportMetric(took[0]*1e6, "direct-µs")
	b.ReportMetric(took[1]*1e6, "injected-µs")
	b.ReportMetric(took[2]*1e6, "vault-µs")
	b.ReportMetric(took[1]/(took[0]+took[2]), "injected/(direct+vault)")
}
