package nodeapi

import (
	"errors"
	"fmt"
	"time"

	"github.com/yurt-sandbox/yurt/internal/telemetry"
)

var expiryLevel = telemetry.Both.Levels("yurt_link_certificate_expiry_timestamp_seconds", "When this end's certificate for the link expires.")

// expiry is zero while there is no certificate.
func (id *identity) expiry() time.Time {
	if _, certs := id.current(); len(certs) > 0 && certs[0].Leaf != nil {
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
