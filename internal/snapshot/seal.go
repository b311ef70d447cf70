package snapshot

import (
	"context"
	"crypto/ecdh"
	"crypto/hkdf"
	"crypto/hpke"
	"crypto/sha256"
	"encoding/base64"
	"fmt"

	"github.com/yurt-sandbox/yurt/internal/fault"
)

// PublicKey lets a node save without Vault, in a form that only the holder of a data key can open. The pair is derived
// from that data key, so there is no private key to store or rewrap.
//
// It must never be in the store: whoever swapped it there could read what is saved next, and whoever read it could forge a snapshot.
type PublicKey struct {
	// DataKey is the id of the data key that it was derived from.
	DataKey string `json:"data_key"`
	X25519  []byte `json:"x25519"`
}

// sealedSeparator joins a data key's id and HPKE's encapsulated key into the id of a sealed key. No data key's id has it.
const sealedSeparator = "."

var (
	kem = hpke.DHKEM(ecdh.X25519())

	// To a save, a snapshot that it cannot open is one that it cannot build on.
	errSealOnly = fault.New(fault.SnapshotNotFound, "the node has only the tenant's public key, which opens no earlier snapshot")
)

func (r *Repository) sealInfo() string { return "yurt seal 1\n" + r.objects.tenant }

func (r *Repository) privateKey(dataKey []byte) (hpke.PrivateKey, error) {
	seed, err := hkdf.Expand(sha256.New, dataKey, r.sealInfo(), keySize)
	if err != nil {
		return nil, err
	}
	return kem.DeriveKeyPair(seed)
}

// PublicKey returns the public key of the data key that was last checked.
func (k *Keyring) PublicKey() (PublicKey, error) {
	k.mu.Lock()
	id, key := k.current, k.keys[k.current]
	k.mu.Unlock()
	if id == "" {
		return PublicKey{}, fault.New(fault.Unavailable, "the node holds no data key of the tenant")
	}
	private, err := k.repo.privateKey(key.clear)
	if err != nil {
		return PublicKey{}, err
	}
	return PublicKey{DataKey: id, X25519: private.PublicKey().Bytes()}, nil
}

// SealTo returns a keyring with one new key, which opens only what the keyring itself saves. It never calls a Wrapper.
func (r *Repository) SealTo(public PublicKey) (*Keyring, error) {
	recipient, err := kem.NewPublicKey(public.X25519)
	if err != nil {
		return nil, err
	}
	encapsulated, sender, err := hpke.NewSender(recipient, hpke.HKDFSHA256(), hpke.ExportOnly(), []byte(r.sealInfo()))
	if err != nil {
		return nil, err
	}
	clear, err := sender.Export("", keySize)
	if err != nil {
		return nil, err
	}
	k := r.NewKeyring()
	k.sealOnly, k.current = true, public.DataKey+sealedSeparator+base64.RawURLEncoding.EncodeToString(encapsulated)
	k.keys[k.current] = dataKey{clear: clear}
	return k, nil
}

// unseal recovers the key that SealTo made.
func (k *Keyring) unseal(ctx context.Context, w Wrapper, dataKeyID, encoded string) (dataKey, error) {
	parent, err := k.key(ctx, w, dataKeyID)
	if err != nil {
		return dataKey{}, err
	}
	private, err := k.repo.privateKey(parent.clear)
	if err != nil {
		return dataKey{}, err
	}
	encapsulated, err := base64.RawURLEncoding.DecodeString(encoded)
	var recipient *hpke.Recipient
	if err == nil {
		recipient, err = hpke.NewRecipient(encapsulated, private, hpke.HKDFSHA256(), hpke.ExportOnly(), []byte(k.repo.sealInfo()))
	}
	if err != nil {
		return dataKey{}, fault.Wrap(fmt.Errorf("open a sealed key: %w", err), fault.SnapshotDamaged, "a snapshot names a malformed key")
	}
	clear, err := recipient.Export("", keySize)
	return dataKey{clear: clear}, err
}
