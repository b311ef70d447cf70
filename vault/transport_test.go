package vault_test

import (
	"context"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/time/rate"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/needs"
	"github.com/yurt-sandbox/yurt/vault"
	"github.com/yurt-sandbox/yurt/vault/vaulttest"
)

func TestOnlyWhatVaultHasNotCarriedOutIsRepeated(t *testing.T) {
	s := vaulttest.Start(t)
	s.Put(t, "token", "value", boundTo("api.example.com"))
	session := func(answer func(*http.Request) int) *vault.Session {
		session := must(vault.NewNode(fronted(t, s, answer)))(t).Session(s.Sandbox(t, tenant))
		t.Cleanup(session.Close)
		return session
	}
	for _, status := range []int{http.StatusPreconditionFailed, http.StatusTooManyRequests} {
		var calls atomic.Int32
		wantValue(t, session(func(*http.Request) int { return status * int(calls.Add(1)%2) }), "token", "api.example.com", "value")
	}

	// OpenBao's standbys answer so to a token that they have not heard of.
	var behind atomic.Int32
	wantValue(t, session(func(r *http.Request) int {
		if strings.HasSuffix(r.URL.Path, "/login") {
			behind.Store(3)
		} else if behind.Add(-1) >= 0 {
			return http.StatusForbidden
		}
		return 0
	}), "token", "api.example.com", "value")

	// Vault may have made a token or a lease before it failed.
	var calls atomic.Int32
	wantRefusal(t, session(func(*http.Request) int { calls.Add(1); return http.StatusBadGateway }), "token", "api.example.com", fault.Unavailable, "answered with an error")
	if calls.Load() != 1 {
		t.Errorf("a call that failed was made %d times", calls.Load())
	}
}

// mutedConn drops what is written to it once it is muted, as a server does that has gone without a word.
type mutedConn struct {
	net.Conn
	muted *atomic.Bool
}

func (c mutedConn) Write(data []byte) (int, error) {
	if c.muted.Load() {
		return io.Discard.Write(data)
	}
	return c.Conn.Write(data)
}

// muteFirst lets its first connection be muted.
type muteFirst struct {
	net.Listener
	accepted, muted atomic.Bool
}

func (l *muteFirst) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err == nil && !l.accepted.Swap(true) {
		return mutedConn{conn, &l.muted}, nil
	}
	return conn, err
}

func TestSilentConnectionIsGivenUp(t *testing.T) {
	needs.Long(t, "waits 10 seconds for a ping")
	t.Parallel()
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, `{"initialized": true, "version": %q}`, r.Proto)
	}))
	listener := &muteFirst{Listener: server.Listener}
	server.Listener, server.EnableHTTP2 = listener, true
	server.StartTLS()
	t.Cleanup(server.Close)
	ca := filepath.Join(t.TempDir(), "ca.pem")
	ok(t, os.WriteFile(ca, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600))
	admin := must(vault.NewAdmin(vault.Config{Address: server.URL, CACert: ca}, "token"))(t)
	if protocol := must(admin.Health(t.Context()))(t); protocol != "HTTP/2.0" {
		t.Fatalf("the client speaks %s", protocol)
	}

	// The client closes an idle connection after a failure, so the calls must overlap, as a busy node's do.
	listener.muted.Store(true)
	var answered atomic.Bool
	var calls sync.WaitGroup
	defer calls.Wait()
	every := rate.Sometimes{Interval: time.Second}
	vaulttest.Eventually(t, "a call gets through", func() bool {
		every.Do(func() {
			calls.Go(func() {
				ctx, cancel := context.WithTimeout(t.Context(), 15*time.Second)
				defer cancel()
				if _, err := admin.Health(ctx); err == nil {
					answered.Store(true)
				}
			})
		})
		return answered.Load()
	})
}
