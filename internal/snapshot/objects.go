package snapshot

import (
	"bufio"
	"bytes"
	"context"
	"crypto/aes"
	"crypto/cipher"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"strings"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/snapshot/bucket"
)

// objects is one tenant's part of a bucket. Its methods take keys without the tenant's prefix.
type objects struct {
	bucket         bucket.Bucket
	tenant, prefix string
}

// list returns the objects in a folder whose names start so, with their names for keys.
func (o *objects) list(ctx context.Context, folder, start string) ([]bucket.Object, error) {
	objects, err := o.bucket.List(ctx, o.prefix+folder+start)
	if err != nil {
		return nil, errStore(err)
	}
	for i := range objects {
		objects[i].Key = strings.TrimPrefix(objects[i].Key, o.prefix+folder)
	}
	return objects, nil
}

func (o *objects) keysIn(ctx context.Context, folder, start string) (map[string]bool, error) {
	objects, err := o.list(ctx, folder, start)
	keys := map[string]bool{}
	for _, object := range objects {
		keys[object.Key] = true
	}
	return keys, err
}

func (o *objects) put(ctx context.Context, key string, data []byte) error {
	return errStore(o.bucket.Put(ctx, o.prefix+key, data))
}

// remove deletes objects in order, and stops at the first failure.
func (o *objects) remove(ctx context.Context, keys ...string) error {
	for _, key := range keys {
		if err := o.bucket.Delete(ctx, o.prefix+key); err != nil {
			return errStore(err)
		}
	}
	return nil
}

// Every object but a pack starts with a line of JSON, and a line with that line's CRC-32. The CRC is for those who
// have no key: the collector must not act on a damaged list, and a damaged data key must not pass for a revoked one.

// maxObject bounds what is read into memory.
const maxObject = 256 << 20

var errChecksum = errors.New("fails its checksum")

func checksumLine(line []byte) []byte { return fmt.Appendf(nil, "%d\n", crc32.ChecksumIEEE(line)) }

func checkedLine(line []byte) []byte { return fmt.Appendf(nil, "%s\n%s", line, checksumLine(line)) }

// versionError is an object that is whole, and of another format.
type versionError int

func (v versionError) Error() string {
	return fmt.Sprintf("it has format version %d, and this release reads version %d", int(v), Version)
}

// read decodes an object's first line into to. It fetches what follows the checksum only if withRest is set.
func (o *objects) read(ctx context.Context, key string, to any, withRest bool) (line, rest []byte, err error) {
	object, err := o.bucket.Get(ctx, o.prefix+key)
	if err != nil {
		return nil, nil, err
	}
	defer object.Close()
	content := bufio.NewReader(io.LimitReader(object, maxObject))
	line, sum, err := readHead(content)
	if err != nil {
		return nil, nil, err
	}
	var format struct{ Version int }
	if !bytes.Equal(sum, checksumLine(line)) || json.Unmarshal(line, &format) != nil {
		return nil, nil, errChecksum
	}
	if format.Version != Version {
		return nil, nil, versionError(format.Version)
	}
	if json.Unmarshal(line, to) != nil {
		return nil, nil, errChecksum
	}
	if withRest {
		rest, err = io.ReadAll(content)
	}
	return line, rest, err
}

// readHead returns the first line without its end, and the second with it. Either may be cut short.
func readHead(content *bufio.Reader) (line, sum []byte, err error) {
	if line, err = content.ReadBytes('\n'); err == nil {
		sum, err = content.ReadBytes('\n')
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return bytes.TrimSuffix(line, []byte("\n")), sum, err
}

// mark writes a note that counts by being there. Its value is the time.
func (o *objects) mark(ctx context.Context, key string) error {
	return writeNote(ctx, o, key, time.Now().UTC())
}

// note is the line of each small object.
type note[T any] struct {
	Version int `json:"version"`
	// Key is the sealed key of what follows the line in a Safe, if it has one.
	Key   string `json:"key,omitempty"`
	Value T      `json:"value"`
}

func writeNote[T any](ctx context.Context, o *objects, key string, value T) error {
	line, err := json.Marshal(note[T]{Version: Version, Value: value})
	if err != nil {
		return err
	}
	return o.put(ctx, key, checkedLine(line))
}

func readNote[T any](ctx context.Context, o *objects, key string) (value T, found bool, err error) {
	var n note[T]
	_, _, err = o.read(ctx, key, &n, false)
	if errors.Is(err, fs.ErrNotExist) {
		return value, false, nil
	} else if err != nil {
		return value, false, o.errNote(key, err)
	}
	return n.Value, true, nil
}

func (o *objects) errNote(key string, err error) error {
	switch _, otherVersion := errors.AsType[versionError](err); {
	case errors.Is(err, errChecksum):
		return fault.New(fault.SnapshotDamaged, "the store's object %s%s fails its checksum; restore it from a backup", o.prefix, key)
	case otherVersion:
		return fault.New(fault.Unsupported, "the store's object %s%s cannot be read: %v", o.prefix, key, err)
	}
	return errStore(err)
}

func objectCipher(key []byte) (cipher.AEAD, error) {
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}

// sealObject returns a whole object: head as its first line, the checksum, and secret encrypted.
// The seal also covers the line, so nobody can change the part in clear.
func sealObject(key []byte, head any, secret []byte) ([]byte, error) {
	line, headErr := json.Marshal(head)
	aead, err := objectCipher(key)
	if err = errors.Join(headErr, err); err != nil {
		return nil, err
	}
	return aead.Seal(checkedLine(line), nil, secret, line), nil
}

// openObject takes the two parts that read returns of what sealObject made. It gives the secret, or false if either part was changed.
func openObject(key, line, sealed []byte) (secret []byte, whole bool) {
	aead, err := objectCipher(key)
	if err == nil {
		secret, err = aead.Open(nil, nil, sealed, line)
	}
	return secret, err == nil
}
