package nodeapi

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/yurt-sandbox/yurt/internal/atomicfile"
	"github.com/yurt-sandbox/yurt/internal/linkcert"
	"github.com/yurt-sandbox/yurt/internal/telemetry"
	"github.com/yurt-sandbox/yurt/internal/wait"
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

const (
	// renewEvery is short beside a certificate's life: nearly all of that is left to ride out an
	// outage of Vault, and a new CA is known everywhere within it.
	renewEvery = time.Hour
	firstRetry = time.Second
	lastRetry  = time.Minute
)

// Renewer keeps one end's certificate current in a directory.
type Renewer struct {
	Dir   string
	Issue func(context.Context) (linkcert.PEM, error)
}

// Files are for Listen or NewLink. The certificate and its key share one, so they change together.
func (r Renewer) Files() TLSFiles {
	pair := filepath.Join(r.Dir, "link.pem")
	return TLSFiles{CA: filepath.Join(r.Dir, "ca.pem"), Cert: pair, Key: pair}
}

// Usable reports whether the directory holds a certificate that has not expired.
func (r Renewer) Usable() bool {
	pair, err := r.load()
	return err == nil && time.Now().Before(pair.Leaf.NotAfter)
}

func (r Renewer) load() (tls.Certificate, error) {
	return tls.LoadX509KeyPair(r.Files().Cert, r.Files().Key)
}

func (r Renewer) Renew(ctx context.Context) error {
	issued, err := r.Issue(ctx)
	if err != nil {
		return err
	}
	if _, err := tls.X509KeyPair(issued.Certificate, issued.Key); err != nil {
		return fmt.Errorf("the new certificate of the link: %w", err)
	}
	if err := os.MkdirAll(r.Dir, 0o700); err != nil {
		return err
	}
	if err := atomicfile.Write(r.Files().CA, issued.CA, 0o600); err != nil {
		return err
	}
	return atomicfile.Write(r.Files().Cert, slices.Concat(issued.Certificate, issued.Key), 0o600)
}

// due is how long the certificate may wait for its renewal.
func (r Renewer) due() time.Duration {
	pair, err := r.load()
	if err != nil {
		return 0
	}
	info, err := os.Stat(r.Files().Cert)
	if err != nil {
		return 0
	}
	every := min(renewEvery, pair.Leaf.NotAfter.Sub(info.ModTime())/3)
	return min(every, time.Until(info.ModTime().Add(every)))
}

// Keep renews the certificate whenever that is due, until ctx ends. The old one serves while Issue fails.
func (r Renewer) Keep(ctx context.Context, log *slog.Logger) {
	for pause, retry := r.due(), firstRetry; wait.For(ctx, pause) == nil; {
		if err := r.Renew(ctx); err == nil {
			pause, retry = max(r.due(), firstRetry), firstRetry
		} else if ctx.Err() == nil {
			log.Warn("cannot renew the link's certificate", "error", err)
			pause, retry = retry, min(2*retry, lastRetry)
		}
	}
}
