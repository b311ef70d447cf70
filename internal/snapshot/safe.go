package snapshot

import (
	"context"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io/fs"
)

// Safe is the part of a shelf that the API seals itself: what goes into builds, and what they print.
// Its key opens no snapshot and no build.
type Safe struct {
	shelf *Shelf
	key   []byte
}

// Safe takes a secret key of the tenant's, from which it derives its own.
func (s *Shelf) Safe(key []byte) *Safe { return &Safe{shelf: s, key: key} }

func (s *Safe) cipherFor(object string) (cipher.AEAD, error) {
	key, err := hkdf.Expand(sha256.New, s.key, "yurt safe 1\n"+s.shelf.tenant+"\n"+object, keySize)
	if err != nil {
		return nil, err
	}
	return manifestCipher(key)
}

// blind turns a digest into an object's name that does not give it away.
func (s *Safe) blind(text string) string {
	mac := hmac.New(sha256.New, s.key)
	mac.Write([]byte("yurt safe name 1\n" + text))
	return hex.EncodeToString(mac.Sum(nil))
}

// seal writes a note that anybody can read, followed by a secret. The seal covers both.
func seal[T any](ctx context.Context, s *Safe, object string, label T, secret []byte) error {
	line, labelErr := json.Marshal(note[T]{Version: Version, Value: label})
	aead, err := s.cipherFor(object)
	if err = errors.Join(labelErr, err); err != nil {
		return err
	}
	return errStore(s.shelf.bucket.Put(ctx, s.shelf.prefix+object, aead.Seal(checkedLine(line), nil, secret, line)))
}

func unseal[T any](ctx context.Context, s *Safe, object string) (label T, secret []byte, found bool, err error) {
	aead, err := s.cipherFor(object)
	if err != nil {
		return label, nil, false, err
	}
	var n note[T]
	line, sealed, err := s.shelf.read(ctx, object, &n, true)
	if err == nil {
		if secret, err = aead.Open(sealed[:0], nil, sealed, line); err != nil {
			err = errChecksum
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		return label, nil, false, nil
	}
	return n.Value, secret, err == nil, s.shelf.errNote(object, err)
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
