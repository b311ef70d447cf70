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
