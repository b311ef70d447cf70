package api

import (
	"context"
	"crypto/ed25519"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"io"
	"log/slog"
	"math/big"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

// start serves handler, and returns the first listener's address and a function that stops the server.
func start(t *testing.T, config Config, handler http.HandlerFunc) (address string, stop func()) {
	t.Helper()
	listeners, err := listen(config)
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := serve(ctx, listeners, handler, slog.New(slog.DiscardHandler)); err != nil {
			t.Error(err)
		}
	}()
	stop = func() { cancel(); <-done }
	t.Cleanup(stop)
	return listeners[0].Addr().String(), stop
}

func TestStopCutsAStreamAndWaitsForItsHandler(t *testing.T) {
	var undone atomic.Bool
	address, stop := start(t, Config{Listen: "127.0.0.1:0"}, func(w http.ResponseWriter, r *http.Request) {
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
		undone.Store(true)
	})
	reply, err := http.Get("http://" + address)
	if err != nil {
		t.Fatal(err)
	}
	defer reply.Body.Close()
	if stop(); !undone.Load() {
		t.Error("the server stopped before its handler")
	}
	if _, err := io.ReadAll(reply.Body); err == nil {
		t.Error("a stream that was cut looks complete")
	}
}

// writePair stores a new self-signed certificate, dated by its serial number, and returns it as a root.
func writePair(t *testing.T, config Config, serial int64) *x509.CertPool {
	t.Helper()
	public, private, keyErr := ed25519.GenerateKey(nil)
	template := &x509.Certificate{SerialNumber: big.NewInt(serial), DNSNames: []string{"*.yurt.test"}, NotAfter: time.Now().Add(time.Hour)}
	cert, certErr := x509.CreateCertificate(nil, template, template, public, private)
	key, encodeErr := x509.MarshalPKCS8PrivateKey(private)
	certPEM, date := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}), time.Unix(serial, 0)
	if err := errors.Join(keyErr, certErr, encodeErr,
		os.WriteFile(config.TLSCert, certPEM, 0o600),
		os.WriteFile(config.TLSKey, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), 0o600),
		os.Chtimes(config.TLSCert, date, date),
	); err != nil {
		t.Fatal(err)
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(certPEM)
	return roots
}

func TestTLSSpeaksHTTP2AndFollowsARenewal(t *testing.T) {
	dir := t.TempDir()
	config := Config{TLSListen: "127.0.0.1:0", TLSCert: filepath.Join(dir, "cert"), TLSKey: filepath.Join(dir, "key")}
	first := writePair(t, config, 1)
	address, _ := start(t, config, func(http.ResponseWriter, *http.Request) {})
	get := func(when string, roots *x509.CertPool) {
		transport := &http.Transport{ForceAttemptHTTP2: true, TLSClientConfig: &tls.Config{RootCAs: roots, ServerName: "api.yurt.test"}}
		defer transport.CloseIdleConnections()
		reply, err := (&http.Client{Transport: transport}).Get("https://" + address)
		if err != nil {
			t.Fatalf("%s: %v", when, err)
		}
		if reply.Body.Close(); reply.ProtoMajor != 2 {
			t.Errorf("%s: the protocol is %s", when, reply.Proto)
		}
	}
	get("at first", first)
	if err := os.WriteFile(config.TLSKey, []byte("half written"), 0o600); err != nil {
		t.Fatal(err)
	}
	get("during the renewal", first)
	get("after it", writePair(t, config, 2))
}

func TestBadListenersAreRefused(t *testing.T) {
	for text, config := range map[string]Config{
		"address to listen on":     {},
		"no address to serve it":   {Listen: "127.0.0.1:0", TLSCert: "cert"},
		"certificate and its key":  {TLSListen: "127.0.0.1:0", TLSCert: "cert"},
		"load the TLS certificate": {TLSListen: "127.0.0.1:0", TLSCert: "missing", TLSKey: "missing"},
	} {
		if _, err := listen(config); err == nil || !strings.Contains(err.Error(), text) {
			t.Errorf("want an error with %q, got %v", text, err)
		}
	}
}
