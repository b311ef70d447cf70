package bucket

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/minio/minio-go/v7/pkg/credentials"
)

const (
	// keysMaxAge is how long a rotation of the keys takes to arrive.
	keysMaxAge = time.Minute
	// Requests wait for the source, and only briefly if there are keys to fall back on.
	firstKeysTimeout, keysTimeout = 10 * time.Second, 2 * time.Second
)

// Keys are credentials for S3.
type Keys struct{ ID, Secret, Session string }

// KeySource reads the keys of a store whose URL says credentials=vault.
type KeySource func(context.Context) (Keys, error)

var errNoKeySource = errors.New("the snapshot store's URL has credentials=vault, and this part of yurt was given no way to Vault")

// keyCache is a credentials.Provider that keeps the last keys while their source is away.
type keyCache struct {
	source KeySource
	maxAge time.Duration

	mu    sync.Mutex
	keys  Keys
	asked time.Time
}

func (c *keyCache) IsExpired() bool { return true } // so that every request asks Retrieve

func (c *keyCache) RetrieveWithCredContext(*credentials.CredContext) (credentials.Value, error) {
	return c.Retrieve()
}

func (c *keyCache) Retrieve() (credentials.Value, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if known := c.keys != (Keys{}); !known {
		if err := c.fetch(firstKeysTimeout); err != nil {
			return credentials.Value{}, err
		}
	} else if time.Since(c.asked) >= c.maxAge {
		if err := c.fetch(keysTimeout); err != nil {
			slog.Warn("keeping the store's last credentials", "error", err)
		}
	}
	return credentials.Value{AccessKeyID: c.keys.ID, SecretAccessKey: c.keys.Secret, SessionToken: c.keys.Session, SignerType: credentials.SignatureV4}, nil
}

func (c *keyCache) fetch(timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	keys, err := c.source(ctx)
	if c.asked = time.Now(); err == nil {
		c.keys = keys
	}
	return err
}
