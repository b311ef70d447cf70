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
func (s *Safe) keyFor(object string, sealedKey []byte) ([]byte, error) {
	return hkdf.Expand(sha256.New, slices.Concat(s.key, sealedKey), "yurt safe 1\n"+s.repo.objects.tenant+"\n"+object, keySize)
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
	key, err := s.keyFor(object, sealedKey)
	if err != nil {
		return err
	}
	sealed, err := sealObject(key, n, secret)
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
	key, err := s.keyFor(n.object, sealedKey)
	if err != nil {
		return nil, err
	}
	secret, whole := openObject(key, n.line, n.secret)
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

func unsealJSON(ctx context.Context, s *Safe, object string, to any) (found bool, err error) {
	_, text, found, err := unseal[struct{}](ctx, s, object)
	if !found {
		return false, err
	}
	return true, json.Unmarshal(text, to)
}
