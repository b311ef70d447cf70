package nodeapi

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/linkcert"
)

type authority struct {
	cert *x509.Certificate
	key  ed25519.PrivateKey
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newAuthority() authority {
	public, key, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign, NotAfter: time.Now().Add(time.Hour)}
	template.Subject.CommonName = "test"
	return authority{must(x509.ParseCertificate(must(x509.CreateCertificate(rand.Reader, template, template, public, key)))), key}
}

// issue writes into dir a certificate for name, good for either end.
func (a authority) issue(t *testing.T, dir, name string) TLSFiles {
	t.Helper()
	public, key, _ := ed25519.GenerateKey(nil)
	cert := must(x509.CreateCertificate(rand.Reader, &x509.Certificate{DNSNames: []string{name}, NotAfter: a.cert.NotAfter}, a.cert, public, a.key))
	write := func(file, kind string, der []byte) string {
		path := filepath.Join(dir, file)
		if err := os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	return TLSFiles{
		CA:   write("ca", "CERTIFICATE", a.cert.Raw),
		Cert: write("cert", "CERTIFICATE", cert),
		Key:  write("key", "PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(key))),
	}
}

// greeter is a node with one sandbox, whose server speaks first and answers after a half-close.
type greeter struct {
	*Client
	listener net.Listener
}

func (greeter) Get(_ context.Context, id string) (Sandbox, error) {
	if id != "known" {
		return Sandbox{}, errors.New("a cause for the log alone")
	}
	return Sandbox{ID: id}, nil
}

func (g greeter) Dial(ctx context.Context, _ string, port int) (net.Conn, error) {
	if port != 80 {
		return nil, fault.New(fault.PortClosed, "closed")
	}
	go func() {
		conn := must(g.listener.Accept())
		defer conn.Close()
		must(io.WriteString(conn, "hello "))
		must(conn.Write(must(io.ReadAll(conn))))
	}()
	return new(net.Dialer).DialContext(ctx, "tcp", g.listener.Addr().String())
}

func startNode(t *testing.T, files TLSFiles) string {
	t.Helper()
	listener := must(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))
	server := must(Listen("127.0.0.1:0", files, greeter{listener: listener}, slog.New(slog.DiscardHandler)))
	t.Cleanup(func() { _ = errors.Join(server.Close(), listener.Close()) })
	return server.Addr().String()
}

func TestOnlyTheAPIAndANodeMayTalk(t *testing.T) {
	ca := newAuthority()
	endpoint := startNode(t, ca.issue(t, t.TempDir(), linkcert.NodeName))
	api := ca.issue(t, t.TempDir(), linkcert.APIName)
	stranger := newAuthority().issue(t, t.TempDir(), linkcert.APIName)
	stranger.CA = api.CA
	for name, c := range map[string]struct {
		client   TLSFiles
		endpoint string
		want     fault.Code
	}{
		"the API":                  {api, endpoint, ""},
		"another node":             {ca.issue(t, t.TempDir(), linkcert.NodeName), endpoint, fault.Unavailable},
		"another authority's API":  {stranger, endpoint, fault.Unavailable},
		"a server that is no node": {api, startNode(t, ca.issue(t, t.TempDir(), linkcert.APIName)), fault.Unavailable},
	} {
		if _, err := must(NewLink(c.client)).Node(c.endpoint).Get(t.Context(), "known"); fault.CodeOf(err) != c.want {
			t.Errorf("%s: got %v, want code %q", name, err, c.want)
		}
	}
}

func TestRenewedCertificatesNeedNoRestart(t *testing.T) {
	nodeDir, renewed := t.TempDir(), newAuthority()
	endpoint := startNode(t, newAuthority().issue(t, nodeDir, linkcert.NodeName))
	client := must(NewLink(renewed.issue(t, t.TempDir(), linkcert.APIName))).Node(endpoint)
	if _, err := client.Get(t.Context(), "known"); err == nil {
		t.Fatal("the node took a certificate that it cannot know yet")
	}
	files := renewed.issue(t, nodeDir, linkcert.NodeName)
	if err := os.Chtimes(files.Cert, time.Time{}, time.Now().Add(time.Minute)); err != nil { // file times are coarse
		t.Fatal(err)
	}
	if _, err := client.Get(t.Context(), "known"); err != nil {
		t.Error(err)
	}
}

func TestTunnelsAndErrorsCrossTheLink(t *testing.T) {
	ca := newAuthority()
	client := must(NewLink(ca.issue(t, t.TempDir(), linkcert.APIName))).Node(startNode(t, ca.issue(t, t.TempDir(), linkcert.NodeName)))

	conn := must(client.Dial(t.Context(), "known", 80))
	defer conn.Close()
	must(io.WriteString(conn, "node"))
	if err := conn.(interface{ CloseWrite() error }).CloseWrite(); err != nil {
		t.Fatal(err)
	}
	if got := string(must(io.ReadAll(conn))); got != "hello node" {
		t.Errorf("the tunnel gave %q", got)
	}
	if _, err := client.Dial(t.Context(), "known", 81); fault.CodeOf(err) != fault.PortClosed {
		t.Errorf("a closed port gave %v", err)
	}
	if _, err := client.Get(t.Context(), "other"); fault.CodeOf(err) != fault.Internal || strings.Contains(err.Error(), "log alone") {
		t.Errorf("an internal error gave %v", err)
	}
}
