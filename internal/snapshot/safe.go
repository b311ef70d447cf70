package snapshot

import (
	"context"
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io/fs"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/yurt-sandbox/yurt/internal/fault"
)

// Safe is the part of a repository that the API seals itself: what goes into builds, what they print, and ended sandboxes' metadata.
// An object takes two keys to open: the API's own for the tenant, and a SafeKey. Neither opens a snapshot or a build.
type Safe struct {
	repo  *Repository
	key   []byte
	fetch FetchSafeKey

	public atomic.Pointer[PublicKey]
}

// Safe takes a secret key of the tenant's, from which it derives its own.
func (r *Repository) Safe(key []byte, fetch FetchSafeKey) *Safe {
	return &Safe{repo: r, key: key, fetch: fetch}
}

// keyFor derives one object's key. sealedKey is nil for an object that is under the API's key alone.
func (s *Safe) keyFor(object string, sealedKey []byte) []byte {
	// This fails only for a length that is too large, and no cipher takes a nil key.
	key, _ := hkdf.Expand(sha256.New, slices.Concat(s.key, sealedKey), "yurt safe 1\n"+s.repo.objects.tenant+"\n"+object, keySize)
	return key
}

// blind turns a digest into an object's name that does not give it away.
func (s *Safe) blind(text string) string {
	mac := hmac.New(sha256.New, s.key)
	mac.Write([]byte("yurt safe name 1\n" + text))
	return hex.EncodeToString(mac.Sum(nil))
}

// seal writes a note that anybody can read, followed by a secret. The seal covers both.
func seal[T any](ctx context.Context, s *Safe, object string, label T, secret []byte) error {
	id, sealedKey, err := s.newSealedKey(ctx)
	if err != nil {
		return err
	}
	return sealUnder(ctx, s, object, note[T]{Version: Version, Key: id, Value: label}, sealedKey, secret)
}

func sealUnder[T any](ctx context.Context, s *Safe, object string, n note[T], sealedKey, secret []byte) error {
	sealed, err := sealObject(s.keyFor(object, sealedKey), n, secret)
	if err != nil {
		return err
	}
	return s.repo.objects.put(ctx, object, sealed)
}

// sealedNote is a note with a secret after it, as it is stored.
type sealedNote[T any] struct {
	note[T]
	object       string
	line, secret []byte
}

func readSealed[T any](ctx context.Context, o *objects, object string) (n sealedNote[T], found bool, err error) {
	n.object = object
	if n.line, n.secret, err = o.read(ctx, object, &n.note, true); errors.Is(err, fs.ErrNotExist) {
		return n, false, nil
	}
	return n, err == nil, o.errNote(object, err)
}

func (n sealedNote[T]) open(ctx context.Context, s *Safe) ([]byte, error) {
	sealedKey, err := s.openSealedKey(ctx, n.Key)
	if err != nil {
		return nil, err
	}
	return n.openWith(s, sealedKey)
}

func (n sealedNote[T]) openWith(s *Safe, sealedKey []byte) ([]byte, error) {
	secret, whole := openObject(s.keyFor(n.object, sealedKey), n.line, n.secret)
	if !whole {
		return nil, s.repo.objects.errNote(n.object, errChecksum)
	}
	return secret, nil
}

func unseal[T any](ctx context.Context, s *Safe, object string) (label T, secret []byte, found bool, err error) {
	n, found, err := readSealed[T](ctx, s.repo.objects, object)
	if found {
		secret, err = n.open(ctx, s)
	}
	return n.Value, secret, found && err == nil, err
}

func sealJSON(ctx context.Context, s *Safe, object string, value any) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return seal(ctx, s, object, struct{}{}, text)
}

// unsealJSON leaves to as it is if there is no such object.
func unsealJSON(ctx context.Context, s *Safe, object string, to any) error {
	_, text, found, err := unseal[struct{}](ctx, s, object)
	if !found {
		return err
	}
	return json.Unmarshal(text, to)
}

// CacheStep notes that a build's files, after the step with that key, are those of a snapshot of kind Step.
// An empty id stands for the build's base, which no step has changed yet.
func (s *Safe) CacheStep(ctx context.Context, key, id string) error {
	// The seal keeps whoever can write to the store from leading a key to another snapshot.
	return seal(ctx, s, stepsFolder+s.blind(key), id, nil)
}

// CachedSteps returns how many of a build's steps, from the first, the cache has, and the snapshot after the last of them, if any.
// They count as used.
func (s *Safe) CachedSteps(ctx context.Context, keys []string) (count int, last Info, err error) {
	names := make([]string, len(keys))
	for i, key := range keys {
		names[i] = s.blind(key)
	}
	for count = len(keys); count > 0; count-- {
		id, _, found, err := unseal[string](ctx, s, stepsFolder+names[count-1])
		var h header
		if found && id != "" {
			h, err = s.repo.Snapshots.readHeader(ctx, id)
		}
		switch code := fault.CodeOf(err); {
		case found && err == nil:
			return count, h.Info, s.repo.Builds.use(ctx, names[:count]...)
		case err != nil && code != fault.SnapshotNotFound && code != fault.SnapshotDamaged:
			return 0, Info{}, err
		}
	}
	return 0, Info{}, nil
}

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
