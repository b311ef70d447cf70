package egress

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"
)

type testCA struct {
	root *x509.Certificate
	key  *ecdsa.PrivateKey // of the root, and of all that it signs
	pem  []byte
	file string
}

func newCA(t testing.TB) *testCA {
	ca := &testCA{key: must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)), file: filepath.Join(t.TempDir(), "ca.pem")}
	ca.root = &x509.Certificate{Subject: pkix.Name{CommonName: rand.Text()}, IsCA: true, BasicConstraintsValid: true}
	ca.pem = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: ca.sign(ca.root)})
	check(os.WriteFile(ca.file, ca.pem, 0o600))
	return ca
}

func (ca *testCA) sign(certificate *x509.Certificate) []byte {
	certificate.NotBefore, certificate.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(time.Hour)
	return must(x509.CreateCertificate(rand.Reader, certificate, ca.root, ca.key.Public(), ca.key))
}

func (ca *testCA) issue(hosts ...string) tls.Certificate {
	leaf := &x509.Certificate{Subject: pkix.Name{CommonName: "server"}}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			leaf.IPAddresses = append(leaf.IPAddresses, ip)
		} else {
			leaf.DNSNames = append(leaf.DNSNames, host)
		}
	}
	return tls.Certificate{Certificate: [][]byte{ca.sign(leaf)}, PrivateKey: ca.key}
}
