package snapshot

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"strings"
	"sync"

	"github.com/yurt-sandbox/yurt/internal/snapshot/bucket"
)

// The folders of a shelf.
const (
	manifestsFolder = "snapshots/"
	packsFolder     = "packs/"
	keysFolder      = "keys/"
	namesFolder     = "names/"
	deletedFolder   = "deleted/"
	holdsFolder     = "holds/"
	pausedFolder    = "paused/"
)

// maxObject bounds what is read into memory: a manifest or one of the small notes.
const maxObject = 256 << 20

// Store holds the snapshots of all tenants.
type Store struct {
	bucket  bucket.Bucket
	shelves sync.Map // tenant to *Shelf
}

// Open returns the store at an absolute path, or at s3://BUCKET/PREFIX.
func Open(ctx context.Context, location string) (*Store, error) {
	b, err := bucket.Open(ctx, location)
	if err != nil {
		return nil, err
	}
	return New(b), nil
}

// New returns the store in a bucket.
func New(b bucket.Bucket) *Store { return &Store{bucket: b} }

// Tenants lists those that have stored anything.
func (s *Store) Tenants(ctx context.Context) ([]string, error) {
	folders, err := s.bucket.Folders(ctx)
	var tenants []string
	for _, folder := range folders {
		if tenant, err := url.QueryUnescape(folder); err == nil {
			tenants = append(tenants, tenant)
		}
	}
	return tenants, errStore(err)
}

// Shelf returns one tenant's part of the store.
func (s *Store) Shelf(tenant string) *Shelf {
	shelf, _ := s.shelves.LoadOrStore(tenant, &Shelf{bucket: s.bucket, tenant: tenant, prefix: escape(tenant) + "/"})
	return shelf.(*Shelf)
}

// escape makes any text one part of a key, and never "." or "..".
func escape(text string) string { return strings.ReplaceAll(url.QueryEscape(text), ".", "%2E") }

// Shelf is one tenant's snapshots. It is safe for concurrent use, and its errors are fault errors.
type Shelf struct {
	bucket         bucket.Bucket
	tenant, prefix string
	infos          sync.Map // id to Info, which never changes
}

func (s *Shelf) read(ctx context.Context, key string) ([]byte, error) {
	object, err := s.bucket.Get(ctx, s.prefix+key)
	if err != nil {
		return nil, err
	}
	defer object.Close()
	return io.ReadAll(io.LimitReader(object, maxObject))
}

// list returns the objects in a folder whose names start so, with their names for keys.
func (s *Shelf) list(ctx context.Context, folder, start string) ([]bucket.Object, error) {
	objects, err := s.bucket.List(ctx, s.prefix+folder+start)
	for i := range objects {
		objects[i].Key = strings.TrimPrefix(objects[i].Key, s.prefix+folder)
	}
	return objects, errStore(err)
}

func (s *Shelf) remove(ctx context.Context, key string) error {
	return errStore(s.bucket.Delete(ctx, s.prefix+key))
}

// note is the envelope of each small object.
type note[T any] struct {
	Version int `json:"version"`
	Value   T   `json:"value"`
}

func writeNote[T any](ctx context.Context, s *Shelf, key string, value T) error {
	data, err := json.Marshal(note[T]{Version: Version, Value: value})
	if err != nil {
		return err
	}
	return errStore(s.bucket.Put(ctx, s.prefix+key, data))
}

func readNote[T any](ctx context.Context, s *Shelf, key string) (value T, found bool, err error) {
	data, err := s.read(ctx, key)
	if errors.Is(err, fs.ErrNotExist) {
		return value, false, nil
	} else if err != nil {
		return value, false, errStore(err)
	}
	var n note[T]
	err = json.Unmarshal(data, &n)
	if n.Version != Version && (err == nil || n.Version != 0) {
		err = errVersion(n.Version)
	}
	if err != nil {
		return value, false, errStore(fmt.Errorf("read %s%s: %w", s.prefix, key, err))
	}
	return n.Value, true, nil
}

func errVersion(version int) error {
	return fmt.Errorf("it has format version %d, and this release reads version %d", version, Version)
}
