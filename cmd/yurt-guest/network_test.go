package main

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/template"
)

// shouter greets, reads to the end, and answers in capitals.
const shouter = `perl -MIO::Socket::IP -e '
	$server = IO::Socket::IP->new(LocalHost => "%s", LocalPort => %d, Listen => 1, GetAddrInfoFlags => 0) or die $@;
	$client = $server->accept; print $client "hi "; local $/; print $client uc <$client>'`

func TestDial(t *testing.T) {
	t.Parallel()
	v := prepared(t)
	for port, address := range map[int]string{8001: "127.0.0.1", 8002: "::1", 8003: guest.Addr} {
		v.start(t, fmt.Sprintf(shouter, address, port))
		var conn net.Conn
		var err error
		eventually(t, "the server listens on "+address, func() bool {
			conn, err = v.Dial(within(t), port)
			return !errors.Is(err, guest.ErrPortClosed)
		})
		check(t, err)
		check(t, conn.SetDeadline(time.Now().Add(patience)))
		must(io.WriteString(conn, "there"))(t)
		check(t, conn.(interface{ CloseWrite() error }).CloseWrite())
		if got := must(io.ReadAll(conn))(t); string(got) != "hi THERE" {
			t.Errorf("from %s came %q", address, got)
		}
		check(t, conn.Close())
	}
	for port, want := range map[int]string{
		8004: "not open", guest.ControlPort: "the agent's own", guest.EnvdPort: "the agent's own", 0: "between 1", 65536 + guest.EnvdPort: "between 1",
	} {
		if _, err := v.Dial(within(t), port); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("port %d: got %v, want %q", port, err, want)
		}
	}
}

const serverName = "server.test"

// newCA returns a CA in PEM, and its certificate for serverName.
func newCA(t *testing.T) ([]byte, tls.Certificate) {
	key, leafKey := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))(t), must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))(t)
	from, until := time.Now().Add(-time.Minute), time.Now().Add(time.Hour)
	ca := &x509.Certificate{
		Subject: pkix.Name{CommonName: "test CA"}, NotBefore: from, NotAfter: until,
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}
	ca = must(x509.ParseCertificate(must(x509.CreateCertificate(rand.Reader, ca, ca, key.Public(), key))(t)))(t)
	leaf := &x509.Certificate{Subject: pkix.Name{CommonName: "host"}, NotBefore: from, NotAfter: until, DNSNames: []string{serverName}}
	signed := must(x509.CreateCertificate(rand.Reader, leaf, ca, leafKey.Public(), key))(t)
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: ca.Raw}), tls.Certificate{Certificate: [][]byte{signed}, PrivateKey: leafKey}
}

// serveTLS answers at the host's end of the guest's own link.
func (v *vm) serveTLS(t *testing.T, certificate tls.Certificate) (url string) {
	server := &httptest.Server{
		TLS: &tls.Config{Certificates: []tls.Certificate{certificate}},
		Config: &http.Server{
			ErrorLog: slog.NewLogLogger(slog.DiscardHandler, slog.LevelError),
			Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				switch r.URL.Path {
				case "/":
					fmt.Fprint(w, "trusted")
				case "/repo/info/refs":
					fmt.Fprintf(w, "%040d\trefs/heads/trusted\n", 1)
				default:
					http.NotFound(w, r)
				}
			}),
		},
	}
	check(t, v.namespace.Do(func() (err error) {
		server.Listener, err = net.Listen("tcp4", guest.HostAddr+":0")
		return err
	}))
	server.StartTLS()
	t.Cleanup(server.Close)
	v.sh(t, "echo "+guest.HostAddr+" "+serverName+" | sudo tee -a /etc/hosts")
	return strings.Replace(server.URL, guest.HostAddr, serverName, 1)
}

// TestE2BPackageManagers shows the same of pip and npm, and runs the compiler.
func TestBaseTrustsTheTenantsCA(t *testing.T) {
	t.Parallel()
	v := restore(t, "base", template.Shape{VCPUs: 1, MemoryMiB: 448, DiskMiB: 1024})
	ca, certificate := newCA(t)
	check(t, v.Claim(within(t), map[string]string{"URL": v.serveTLS(t, certificate)}))
	prepare := func(ca []byte) {
		id := identity("sandbox")
		id.CA = ca
		check(t, v.Prepare(within(t), id, nil))
	}
	const curlRefuses = `curl -s $URL; echo $?`

	prepare(nil)
	v.expect(t, curlRefuses, "60")
	prepare(ca)
	// pip's copy of requests stands for the library: both bring their own CAs, and read the same variable.
	const requests = `python -c 'import sys; from pip._vendor import requests; print(requests.get(sys.argv[1]).text)' $URL`
	for name, script := range map[string]string{
		"curl":     `curl -sS $URL`,
		"git":      `git ls-remote $URL/repo`,
		"requests": requests,
		"node":     `node -e 'https.get(process.argv[1], r => r.pipe(process.stdout))' $URL`,
		"apt":      `sudo /usr/lib/apt/apt-helper -qq download-file $URL/ /tmp/got >/dev/null && cat /tmp/got`,
	} {
		t.Run(name, func(t *testing.T) {
			if got := v.sh(t, script); !strings.Contains(got, "trusted") {
				t.Errorf("got %s", got)
			}
		})
	}
	const variables = `printenv SSL_CERT_FILE REQUESTS_CA_BUNDLE NODE_EXTRA_CA_CERTS`
	v.expect(t, "sudo "+variables, v.sh(t, variables))

	other, _ := newCA(t)
	prepare(other)
	v.expect(t, curlRefuses, "60")

	t.Run("FUSE", v.wantUsersMountReached)
	t.Run("tools", func(t *testing.T) {
		v.expect(t, `type -P npm g++ ssh ss pgrep jq rg tmux rsync zip file editor | wc -l`, "12")
		v.expect(t, `find /usr/lib/python3.* -maxdepth 1 -name EXTERNALLY-MANAGED; find /usr/share/man -type f`, "")
		v.expect(t, `ls /usr/lib/python3.*/json/__pycache__/decoder.*.pyc | wc -l`, "1")
	})
}
