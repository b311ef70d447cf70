package stack

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"
)

type CA struct {
	PEM  []byte
	File string // holds PEM
	Pool *x509.CertPool

	root tls.Certificate
}

func newCA(dir string) (*CA, error) {
	root, err := sign(&x509.Certificate{
		Subject:  pkix.Name{CommonName: "yurt test CA " + rand.Text()[:8]},
		KeyUsage: x509.KeyUsageCertSign, IsCA: true, BasicConstraintsValid: true,
	}, nil)
	if err != nil {
		return nil, err
	}
	ca := &CA{PEM: encode("CERTIFICATE", root.Leaf.Raw), File: filepath.Join(dir, "ca.pem"), Pool: x509.NewCertPool(), root: root}
	ca.Pool.AddCert(root.Leaf)
	return ca, os.WriteFile(ca.File, ca.PEM, 0o644)
}

// Issue returns a server's certificate for names and addresses.
func (ca *CA) Issue(t testing.TB, hosts ...string) tls.Certificate {
	t.Helper()
	cert, err := ca.issue(hosts)
	must(t, err)
	return cert
}

// IssueFiles is Issue for a server that reads PEM files.
func (ca *CA) IssueFiles(t testing.TB, hosts ...string) (certFile, keyFile string) {
	t.Helper()
	certFile, keyFile, err := ca.writeFiles(t.TempDir(), hosts...)
	must(t, err)
	return certFile, keyFile
}

func (ca *CA) writeFiles(dir string, hosts ...string) (certFile, keyFile string, err error) {
	cert, err := ca.issue(hosts)
	if err != nil {
		return "", "", err
	}
	key, err := x509.MarshalPKCS8PrivateKey(cert.PrivateKey)
	if err != nil {
		return "", "", err
	}
	certFile, keyFile = filepath.Join(dir, "cert.pem"), filepath.Join(dir, "key.pem")
	return certFile, keyFile, errors.Join(
		os.WriteFile(certFile, encode("CERTIFICATE", cert.Leaf.Raw), 0o644),
		os.WriteFile(keyFile, encode("PRIVATE KEY", key), 0o600))
}

func (ca *CA) issue(hosts []string) (tls.Certificate, error) {
	leaf := &x509.Certificate{
		Subject:  pkix.Name{CommonName: "yurt test server"},
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			leaf.IPAddresses = append(leaf.IPAddresses, ip)
		} else {
			leaf.DNSNames = append(leaf.DNSNames, host)
		}
	}
	return sign(leaf, &ca.root)
}

// sign gives cert a new key and the issuer's signature, or its own if there is no issuer.
func sign(cert *x509.Certificate, issuer *tls.Certificate) (tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return tls.Certificate{}, err
	}
	if issuer == nil {
		issuer = &tls.Certificate{Leaf: cert, PrivateKey: key}
	}
	cert.NotBefore, cert.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	der, err := x509.CreateCertificate(rand.Reader, cert, issuer.Leaf, key.Public(), issuer.PrivateKey)
	if err != nil {
		return tls.Certificate{}, err
	}
	leaf, err := x509.ParseCertificate(der)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}, err
}

func encode(kind string, der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})
}
