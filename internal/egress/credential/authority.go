package credential

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/singleflight"
)

const (
	// retryGap spaces the attempts to replace an intermediate that is still valid.
	retryGap = time.Minute
	// maxLeaves bounds an intermediate's cache, since a guest can ask for any name under a wildcard.
	maxLeaves = 1024
	// maxCommonName is X.509's limit. Clients go by the alternative name.
	maxCommonName = 64
)

// signer is the tenant's CA, as one sandbox reaches it.
type signer interface {
	SignIntermediate(ctx context.Context, request []byte, name string) (*x509.Certificate, error)
}

// authority keeps a tenant's current intermediate on this node. Leaves are made here and not in
// Vault, so that a guest cannot load Vault with names, and TLS still works while Vault is away.
type authority struct {
	issuer   atomic.Pointer[intermediate]
	lastTry  atomic.Int64 // Unix seconds
	replaces singleflight.Group
}

// current returns a valid intermediate. From half its life on, it is replaced in the background.
func (a *authority) current(ctx context.Context, ca signer) (*intermediate, error) {
	replace := func() <-chan singleflight.Result {
		return a.replaces.DoChan("", func() (any, error) {
			a.lastTry.Store(time.Now().Unix())
			issuer, err := newIntermediate(context.WithoutCancel(ctx), ca)
			if err == nil {
				a.issuer.Store(issuer)
			}
			return issuer, err
		})
	}
	if issuer := a.issuer.Load(); issuer != nil && time.Until(issuer.cert.NotAfter) > retryGap {
		if time.Now().After(issuer.halfLife) && time.Since(time.Unix(a.lastTry.Load(), 0)) > retryGap {
			replace() // if this keeps failing, the error shows once the intermediate has expired
		}
		return issuer, nil
	}
	select {
	case result := <-replace():
		return result.Val.(*intermediate), result.Err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// intermediate is a short-lived CA below the tenant's. Its keys exist only in this process.
type intermediate struct {
	cert         *x509.Certificate
	halfLife     time.Time
	key, leafKey *ecdsa.PrivateKey

	leaves *lru.Cache[string, *tls.Certificate]
}

func newIntermediate(ctx context.Context, ca signer) (*intermediate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	leafKey, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	request, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{}, key)
	if err != nil {
		return nil, err
	}
	cert, err := ca.SignIntermediate(ctx, request, "yurt gateway "+rand.Text()[:8])
	if err != nil {
		return nil, err
	}
	leaves, _ := lru.New[string, *tls.Certificate](maxLeaves) // fails only for a size below 1
	return &intermediate{
		cert:     cert,
		halfLife: time.Now().Add(time.Until(cert.NotAfter) / 2),
		key:      key,
		leafKey:  leafKey,
		leaves:   leaves,
	}, nil
}

// leaf returns a certificate for host, which lasts as long as the intermediate.
func (i *intermediate) leaf(host string) (*tls.Certificate, error) {
	if cached, ok := i.leaves.Get(host); ok {
		return cached, nil
	}

	template := &x509.Certificate{
		NotBefore:             i.cert.NotBefore,
		NotAfter:              i.cert.NotAfter,
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		BasicConstraintsValid: true,
	}
	template.Subject.CommonName = host[:min(len(host), maxCommonName)]
	if ip := net.ParseIP(host); ip != nil {
		template.IPAddresses = []net.IP{ip}
	} else {
		template.DNSNames = []string{host}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, i.cert, i.leafKey.Public(), i.key)
	if err != nil {
		return nil, fmt.Errorf("make a certificate for %q: %w", host, err)
	}
	parsed, err := x509.ParseCertificate(der)
	if err != nil {
		return nil, fmt.Errorf("make a certificate for %q: %w", host, err)
	}
	leaf := &tls.Certificate{Certificate: [][]byte{der, i.cert.Raw}, PrivateKey: i.leafKey, Leaf: parsed}
	i.leaves.Add(host, leaf)
	return leaf, nil
}
