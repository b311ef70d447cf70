package snapshot

import (
	"context"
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
	keyCopiesFolder = "key-copies/"
	namesFolder     = "names/"
	deletedFolder   = "deleted/"
	holdsFolder     = "holds/"
	pausedFolder    = "paused/"
	endedFolder     = "ended/"
	askedFolder     = "asked/"

	sandboxLogsFolder = "sandbox-logs/"

	tagsFolder    = "tags/"
	recordsFolder = "builds/"
	reportsFolder = "build-reports/"
	logsFolder    = "build-logs/"
	cancelsFolder = "build-cancels/"
	stepsFolder   = "steps/"
	uploadsFolder = "uploads/"
	partsFolder   = "upload-parts/"
	usedFolder    = "used/"
)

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
func New(b bucket.Bucket) *Store { return &Store{bucket: bucket.Watched(b)} }

// Tenants lists those that have stored anything.
func (s *Store) Tenants(ctx context.Context) ([]string, error) {
	folders, err := s.bucket.Folders(ctx)
	var tenants []string
	for _, folder := range folders {
		if tenant, err := url.QueryUnescape(folder); err == nil && tenant != sharedShelf {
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

	mu      sync.Mutex
	infos   map[string]Info               // by id; a snapshot never changes
	ended   map[string]Record             // by id; the record of a build that has ended never changes
	endings map[string]sealedNote[Ending] // by sandbox, as of the last listing; still sealed, so that a revocation closes them
}

// list returns the objects in a folder whose names start so, with their names for keys.
func (s *Shelf) list(ctx context.Context, folder, start string) ([]bucket.Object, error) {
	objects, err := s.bucket.List(ctx, s.prefix+folder+start)
	if err != nil {
		return nil, errStore(err)
	}
	for i := range objects {
		objects[i].Key = strings.TrimPrefix(objects[i].Key, s.prefix+folder)
	}
	return objects, nil
}

func (s *Shelf) keysIn(ctx context.Context, folder, start string) (map[string]bool, error) {
	objects, err := s.list(ctx, folder, start)
	keys := map[string]bool{}
	for _, object := range objects {
		keys[object.Key] = true
	}
	return keys, err
}

func (s *Shelf) remove(ctx context.Context, key string) error {
	return errStore(s.bucket.Delete(ctx, s.prefix+key))
}
