package snapshot

import (
	"context"
	"net/url"
	"strings"
	"sync"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/snapshot/bucket"
)

// The folders of a repository.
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
	bucket       bucket.Bucket
	repositories sync.Map // tenant to *Repository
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
func New(b bucket.Bucket) *Store { return &Store{bucket: bucket.Instrumented(b)} }

// Tenants lists those that have stored anything.
func (s *Store) Tenants(ctx context.Context) ([]string, error) {
	folders, err := s.bucket.Folders(ctx)
	var tenants []string
	for _, folder := range folders {
		if tenant, err := url.QueryUnescape(folder); err == nil && tenant != sharedTenant {
			tenants = append(tenants, tenant)
		}
	}
	return tenants, errStore(err)
}

// Repository returns one tenant's part of the store.
func (s *Store) Repository(tenant string) *Repository {
	repo, found := s.repositories.Load(tenant)
	if !found {
		repo, _ = s.repositories.LoadOrStore(tenant, newRepository(s.bucket, tenant))
	}
	return repo.(*Repository)
}

// escape makes any text one part of a key, and never "." or "..".
func escape(text string) string { return strings.ReplaceAll(url.QueryEscape(text), ".", "%2E") }

// Repository is all that one tenant has in the store. It is safe for concurrent use, and its errors are fault errors.
type Repository struct {
	Snapshots *Snapshots
	Markers   *Markers
	Builds    *Builds

	objects *objects
}

func newRepository(b bucket.Bucket, tenant string) *Repository {
	o := &objects{bucket: b, tenant: tenant, prefix: escape(tenant) + "/"}
	infos, _ := lru.New[string, Info](maxKnownInfos) // it fails only for a size under 1
	snapshots := &Snapshots{objects: o, infos: infos}
	return &Repository{Snapshots: snapshots, Markers: &Markers{objects: o}, Builds: &Builds{objects: o, snapshots: snapshots}, objects: o}
}

// ErrNoStore says how to give the API a store. An API without one has a nil *Store.
var ErrNoStore = fault.New(fault.Unsupported, "the API has no snapshot store; start `yurt api` with --store, and give it the location that the nodes have")

// TenantRepository is Repository, but gives ErrNoStore for a nil store.
func (s *Store) TenantRepository(tenant string) (*Repository, error) {
	if s == nil {
		return nil, ErrNoStore
	}
	return s.Repository(tenant), nil
}

// SharedRepository is Shared, but gives ErrNoStore for a nil store.
func (s *Store) SharedRepository() (*Repository, error) {
	if s == nil {
		return nil, ErrNoStore
	}
	return s.Shared(), nil
}

// Size returns the bytes of all the tenant's objects, with those that are deleted and not yet collected. It lists them all.
func (r *Repository) Size(ctx context.Context) (total int64, _ error) {
	objects, err := r.objects.bucket.Walk(ctx, r.objects.prefix)
	for _, object := range objects {
		total += object.Size
	}
	return total, errStore(err)
}
