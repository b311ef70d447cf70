package nodeapi

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/yurt-sandbox/yurt/internal/linkcert"
	"github.com/yurt-sandbox/yurt/internal/telemetry"
)

// TLSFiles are one end's PEM files. They are read again whenever they change.
type TLSFiles struct {
	CA, Cert, Key string
}

// identity is the content of TLSFiles, kept until one of them changes.
type identity struct {
	files TLSFiles

	mu       sync.Mutex
	modified [3]time.Time
	roots    *x509.CertPool
	cert     tls.Certificate
}

func loadIdentity(files TLSFiles) (*identity, error) {
	id := &identity{files: files}
	id.measure()
	return id, id.refresh()
}

func (id *identity) refresh() error {
	var modified [3]time.Time
	for i, path := range []string{id.files.CA, id.files.Cert, id.files.Key} {
		info, err := os.Stat(path)
		if err != nil {
			return fmt.Errorf("the link between API and nodes needs a CA, a certificate and a key: %w", err)
		}
		modified[i] = info.ModTime()
	}
	if modified == id.modified {
		return nil
	}
	cert, err := tls.LoadX509KeyPair(id.files.Cert, id.files.Key)
	if err != nil {
		return fmt.Errorf("load %s and %s: %w", id.files.Cert, id.files.Key, err)
	}
	ca, err := os.ReadFile(id.files.CA)
	if err != nil {
		return err
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(ca) {
		return fmt.Errorf("%s holds no PEM certificate", id.files.CA)
	}
	id.modified, id.roots, id.cert = modified, roots, cert
	return nil
}

func (id *identity) current() (*x509.CertPool, []tls.Certificate) {
	id.mu.Lock()
	defer id.mu.Unlock()
	// A renewal replaces the files one by one. The old pair serves until the new one is whole.
	_ = id.refresh()
	return id.roots, []tls.Certificate{id.cert}
}

func (id *identity) clientConfig() *tls.Config {
	roots, certs := id.current()
	return &tls.Config{MinVersion: tls.VersionTLS13, RootCAs: roots, Certificates: certs, ServerName: linkcert.NodeName}
}

func (id *identity) serverConfig(*tls.ClientHelloInfo) (*tls.Config, error) {
	roots, certs := id.current()
	return &tls.Config{
		MinVersion:   tls.VersionTLS13,
		Certificates: certs,
		ClientCAs:    roots,
		ClientAuth:   tls.RequireAndVerifyClientCert,
		VerifyConnection: func(state tls.ConnectionState) error {
			if state.PeerCertificates[0].VerifyHostname(linkcert.APIName) != nil {
				return errors.New("the client's certificate is not for " + linkcert.APIName)
			}
			return nil
		},
	}, nil
}

var expiryLevel = telemetry.Both.Levels("yurt_link_certificate_expiry_timestamp_seconds", "When this end's certificate for the link expires.")

// expiry is zero while there is no certificate.
func (id *identity) expiry() time.Time {
	if _, certs := id.current(); certs[0].Leaf != nil {
		return certs[0].Leaf.NotAfter
	}
	return time.Time{}
}

// measure makes this identity the one that the process's metrics describe.
func (id *identity) measure() {
	expiryLevel.Follow(func(add telemetry.Add) {
		if expiry := id.expiry(); !expiry.IsZero() {
			add(float64(expiry.Unix()))
		}
	})
}

// Usable returns why no node would accept the API's certificate, if its dates tell.
func (l *Link) Usable() error {
	switch expiry := l.identity.expiry(); {
	case expiry.IsZero():
		return errors.New("the API has no certificate for the link to the nodes")
	case time.Now().After(expiry):
		return fmt.Errorf("the API's certificate for the link to the nodes expired at %s", expiry.UTC().Format(time.RFC3339))
	}
	return nil
}
