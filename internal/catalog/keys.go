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

const (
	keysPrefix = "yurt/keys/"
	// restrictedSuffix ends the name of a key that lacks a right or expires. A release
	// that knows no rights does not find it there, and so refuses it and does not give it all.
	restrictedSuffix = "-v2"
)

// The E2B SDKs check a key's form, so yurt's keys have that form and one key serves both APIs.
var keyForm = regexp.MustCompile(`^e2b_[0-9a-f]{40}$`)

// Key describes an API key. The key itself is stored nowhere: its SHA-256 is the Variable's name.
// It has 160 random bits, so a slow hash would add nothing.
type Key struct {
	ID        string    `json:"id"`
	Name      string    `json:"name"`
	CreatedAt time.Time `json:"created_at"`
	ExpiresAt time.Time `json:"expires_at,omitzero"`
	Rights
}

// Expired reports whether the key's time is over.
func (k Key) Expired() bool { return !k.ExpiresAt.IsZero() && !time.Now().Before(k.ExpiresAt) }

// CreateKey makes an API key with all rights in a tenant and returns it, for the only time.
func CreateKey(ctx context.Context, client *nomad.Client, tenant, name string) (string, error) {
	secret, _, err := IssueKey(ctx, client, tenant, Key{Name: name})
	return secret, err
}

// KeyExists reports whether secret is one of the tenant's keys.
func KeyExists(ctx context.Context, client *nomad.Client, tenant, secret string) (bool, error) {
	for _, name := range namesOf(secret) {
		if index, err := load(ctx, client, place{tenant, keysPrefix + name}, new(Key)); index != 0 || err != nil {
			return index != 0, err
		}
	}
	return false, nil
}

// namesOf returns the names that a key's Variable may have. The first starts the second.
func namesOf(secret string) [2]string {
	name := digest(secret)
	return [2]string{name, name + restrictedSuffix}
}

// RevokeKey deletes a key. Every replica refuses it within moments.
func RevokeKey(ctx context.Context, client *nomad.Client, tenant, secret string) error {
	for _, name := range namesOf(secret) {
		if _, err := client.Variables().Delete(keysPrefix+name, write(ctx, tenant)); err != nil {
			return nomadFailure(err, "delete a key")
		}
	}
	return nil
}

// Authenticate returns the tenant that a key belongs to, and the key's description. With its error, it gives those of an expired key too.
func (c *Catalog) Authenticate(ctx context.Context, secret string) (tenant string, key Key, err error) {
	if err := checkKeyForm(secret); err != nil {
		return "", Key{}, err
	}
	names := namesOf(secret)
	cached := func() []row[Key] { return append(c.keys.cached(names[0]), c.keys.cached(names[1])...) }
	rows := cached()
	ask := !c.keys.trusted()
	if len(rows) == 0 {
		if ask, err = c.keyRation.take(ctx, 1); err != nil {
			return "", Key{}, err
		}
		rows = cached()
	}
	if ask {
		listed, index, err := c.keys.list(blocking(ctx, 0), names[0])
		if err != nil {
			return "", Key{}, err
		}
		c.keys.dropUnlisted(cached(), listed, index)
		rows = cached()
	}
	switch {
	case len(rows) == 0:
		return "", Key{}, fault.New(fault.Unauthenticated, "the API key is wrong or has been revoked")
	case len(rows) > 1:
		return "", Key{}, fault.New(fault.Unauthenticated, "the API key is registered for more than one tenant; replace it")
	case rows[0].err != nil:
		return "", Key{}, rows[0].err
	case rows[0].value.Expired():
		err = fault.New(fault.Unauthenticated, "the API key expired at %s; ask for a new one", rows[0].value.ExpiresAt.Format(time.RFC3339))
	}
	return rows[0].tenant, *rows[0].value, err
}

// ValidKey returns the tenant's key with that id, unless it has been revoked or has expired.
func (c *Catalog) ValidKey(ctx context.Context, tenant, id string) (_ Key, valid bool, _ error) {
	listed, _, err := c.keys.list(query(ctx, tenant), "")
	for _, r := range c.keys.all() {
		if r.tenant == tenant && r.value.ID == id && listed[c.keys.place(tenant, r.name)] {
			return *r.value, !r.value.Expired(), err
		}
	}
	return Key{}, false, err
}

// Creator returns the id of the key that made a sandbox, or "" if that has no record.
func (c *Catalog) Creator(ctx context.Context, tenant, id string) (string, error) {
	if r, found := c.records.held(tenant, id); found && r.err == nil {
		return r.value.KeyID, nil
	}
	r, err := c.Reload(ctx, tenant, id)
	if fault.CodeOf(err) == fault.SandboxNotFound {
		r, _, err = c.FindEnded(ctx, tenant, id)
	}
	return r.KeyID, err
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
