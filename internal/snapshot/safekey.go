package snapshot

import (
	"context"
	"crypto/hkdf"
	"crypto/sha256"
	"encoding/json"
	"strings"

	"github.com/yurt-sandbox/yurt/internal/fault"
)

// safePublicKey is the object with which the API writes to a Safe while no node can give it a SafeKey.
// It is sealed under the API's own key, so whoever can write to the store cannot swap it.
const safePublicKey = "key-for-safe"

// SafeKey ties a Safe to the tenant's own key. A node derives it from a data key, one way, so it opens no snapshot.
type SafeKey struct {
	DataKey string `json:"data_key"`
	Secret  []byte `json:"secret"`
}

// FetchSafeKey gets the SafeKey of a data key, or with "" of the one in use. It gives fault.KeyRevoked after a
// revocation, and fault.Unsupported if the tenant's key is not in use, as in a pool that has no identity for it.
type FetchSafeKey func(ctx context.Context, dataKey string) (SafeKey, error)

// SafeKey derives the SafeKey of data key id, or with "" of the data key in use.
func (k *Keyring) SafeKey(ctx context.Context, w Wrapper, id string) (_ SafeKey, err error) {
	if id == "" {
		if id, err = k.currentID(ctx, w); err != nil {
			return SafeKey{}, err
		}
	}
	key, err := k.key(ctx, w, id)
	if err != nil {
		return SafeKey{}, err
	}
	secret, err := hkdf.Expand(sha256.New, key.clear, "yurt safe key 1\n"+k.repo.objects.tenant, keySize)
	return SafeKey{DataKey: id, Secret: secret}, err
}

// keyring has a SafeKey in a data key's place, so that keys are sealed to it as they are for a last save.
func (s *Safe) keyring(ctx context.Context, id string) (*Keyring, error) {
	key, err := s.fetch(ctx, id)
	k := s.repo.NewKeyring()
	k.current, k.keys[key.DataKey] = key.DataKey, dataKey{clear: key.Secret}
	k.sealOnly = true // it must never look for a data key
	return k, err
}

// Check fails if the tenant's key is revoked, or if that cannot be told.
func (s *Safe) Check(ctx context.Context) error {
	_, err := s.fetch(ctx, "")
	return unlessUnsupported(err)
}

func unlessUnsupported(err error) error {
	if fault.CodeOf(err) == fault.Unsupported {
		return nil
	}
	return err
}

// Prepare finds the public key that new objects are sealed to, and stores it if the repository has none.
// After that, a write needs neither a node nor Vault.
func (s *Safe) Prepare(ctx context.Context) error {
	if s.public.Load() != nil {
		return nil
	}
	var public PublicKey
	n, found, err := readSealed[struct{}](ctx, s.repo.objects, safePublicKey)
	if unlessDamaged(err) != nil {
		return err
	}
	if text, err := n.openWith(s, nil); found && err == nil && json.Unmarshal(text, &public) == nil {
		s.public.Store(&public)
		return nil
	}
	keys, err := s.keyring(ctx, "")
	if err != nil {
		return unlessUnsupported(err)
	}
	if public, err = keys.PublicKey(); err != nil {
		return err
	}
	text, _ := json.Marshal(public) // it cannot fail
	if err = sealUnder(ctx, s, safePublicKey, note[struct{}]{Version: Version}, nil, text); err == nil {
		s.public.Store(&public)
	}
	return err
}

// newSealedKey returns none for a tenant whose key is not in use.
func (s *Safe) newSealedKey(ctx context.Context) (id string, key []byte, _ error) {
	if err := s.Prepare(ctx); err != nil || s.public.Load() == nil {
		return "", nil, err
	}
	keys, err := s.repo.SealTo(*s.public.Load())
	if err != nil {
		return "", nil, err
	}
	return keys.current, keys.keys[keys.current].clear, nil
}

// openSealedKey takes "" for an object that is under the API's key alone, as the first release's are.
// A revocation cannot make such an object unreadable, so Check refuses it instead.
func (s *Safe) openSealedKey(ctx context.Context, id string) ([]byte, error) {
	if id == "" {
		return nil, s.Check(ctx)
	}
	dataKeyID, encapsulated, _ := strings.Cut(id, sealedSeparator)
	keys, err := s.keyring(ctx, dataKeyID)
	if err != nil {
		return nil, err
	}
	key, err := keys.unseal(ctx, nil, keys.current, encapsulated)
	return key.clear, err
}
