package catalog

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"regexp"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/fault"
)

const keysPrefix = "yurt/keys/"

// The E2B SDKs check a key's form, so yurt's keys have that form and one key serves both APIs.
var keyForm = regexp.MustCompile(`^e2b_[0-9a-f]{40}$`)

// Key describes an API key. The key itself is stored nowhere: its SHA-256 is the Variable's name.
// It has 160 random bits, so a slow hash would add nothing.
type Key struct {
	ID        string    `json:"id"`
	Name      string    `json:"name"`
	CreatedAt time.Time `json:"created_at"`
}

// CreateKey makes an API key for a tenant and returns it, for the only time.
func CreateKey(ctx context.Context, client *nomad.Client, tenant, name string) (string, error) {
	secret := "e2b_" + randomHex(20)
	key := Key{ID: randomHex(8), Name: name, CreatedAt: time.Now().UTC()}
	if _, err := save(ctx, client, place{tenant, keysPrefix + digest(secret)}, 0, key); err != nil {
		return "", err
	}
	return secret, nil
}

// KeyExists reports whether secret is one of the tenant's keys.
func KeyExists(ctx context.Context, client *nomad.Client, tenant, secret string) (bool, error) {
	index, err := load(ctx, client, place{tenant, keysPrefix + digest(secret)}, new(Key))
	return index != 0, err
}

// RevokeKey deletes a key. Every replica refuses it within moments.
func RevokeKey(ctx context.Context, client *nomad.Client, tenant, secret string) error {
	_, err := client.Variables().Delete(keysPrefix+digest(secret), write(ctx, tenant))
	return nomadFailure(err, "delete a key")
}

// Authenticate returns the tenant that a key belongs to, and the key's description.
func (c *Catalog) Authenticate(ctx context.Context, secret string) (tenant string, key Key, err error) {
	if err := checkKeyForm(secret); err != nil {
		return "", Key{}, err
	}
	name := digest(secret)
	rows := c.keys.cached(name)
	if len(rows) == 0 || !c.keys.trusted() {
		if rows, err = c.keys.lookup(ctx, name); err != nil {
			return "", Key{}, err
		}
	}
	switch {
	case len(rows) == 0:
		return "", Key{}, fault.New(fault.Unauthenticated, "the API key is wrong or has been revoked")
	case len(rows) > 1:
		return "", Key{}, fault.New(fault.Unauthenticated, "the API key is registered for more than one tenant; replace it")
	case rows[0].err != nil:
		return "", Key{}, rows[0].err
	}
	return rows[0].tenant, *rows[0].value, nil
}

func checkKeyForm(secret string) error {
	switch {
	case secret == "":
		return fault.New(fault.Unauthenticated, "the request has no API key; `yurt env` prints the key of yurt dev")
	case !keyForm.MatchString(secret):
		return fault.New(fault.Unauthenticated, "the API key is malformed: a key is e2b_ and 40 hex digits")
	}
	return nil
}

func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:])
}

func randomHex(bytes int) string {
	b := make([]byte, bytes)
	rand.Read(b)
	return hex.EncodeToString(b)
}
