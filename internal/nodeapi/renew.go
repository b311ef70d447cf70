package nodeapi

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/yurt-sandbox/yurt/internal/atomicfile"
	"github.com/yurt-sandbox/yurt/internal/linkcert"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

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
