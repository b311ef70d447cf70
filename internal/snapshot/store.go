package snapshot

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/url"
	"strings"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/snapshot/bucket"
)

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
	issuedFolder    = "issued/"
	revokedFolder   = "revoked-api-keys/"
	probesFolder    = "probes/"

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
func (s *Store) SharedRepository() (*Repository, error) { return s.TenantRepository(sharedTenant) }

// Size returns the bytes of all the tenant's objects, with those that are deleted and not yet collected. It lists them all.
func (r *Repository) Size(ctx context.Context) (total int64, _ error) {
	objects, err := r.objects.bucket.Walk(ctx, r.objects.prefix)
	for _, object := range objects {
		total += object.Size
	}
	return total, errStore(err)
}

// installationKey is in the shared repository.
const installationKey = "installation"

// Installation returns the id of the installation that the store belongs to, or "" if it names none.
func (s *Store) Installation(ctx context.Context) (string, error) {
	id, _, err := readNote[string](ctx, s.Shared().objects, installationKey)
	return id, err
}

// SetInstallation gives the store to an installation, whoever had it.
func (s *Store) SetInstallation(ctx context.Context, id string) error {
	return writeNote(ctx, s.Shared().objects, installationKey, id)
}

// Contents tells who may have used a repository. It is made from listings alone.
type Contents struct {
	// Sandboxes are those that have a snapshot.
	Sandboxes map[string]bool
	// DataKeys has the time at which each was stored, by its id.
	DataKeys map[string]time.Time
}

func (r *Repository) Contents(ctx context.Context) (Contents, error) {
	c := Contents{Sandboxes: map[string]bool{}, DataKeys: map[string]time.Time{}}
	manifests, err := r.objects.keysIn(ctx, manifestsFolder, "")
	if err != nil {
		return c, err
	}
	for id := range manifests {
		if ofSandbox(id) {
			c.Sandboxes[SandboxOf(id)] = true
		}
	}
	keys, err := r.objects.list(ctx, keysFolder, "")
	for _, key := range keys {
		c.DataKeys[key.Key] = key.Modified
	}
	return c, err
}

// MarkRevoked notes that the API key with that id was revoked. A restore of Nomad's state would bring the key back.
func (r *Repository) MarkRevoked(ctx context.Context, keyID string) error {
	return r.objects.mark(ctx, revokedFolder+escape(keyID))
}

// Revoked returns the test of whether an API key's id was given to MarkRevoked.
func (r *Repository) Revoked(ctx context.Context) (func(keyID string) bool, error) {
	ids, err := r.objects.keysIn(ctx, revokedFolder, "")
	return func(keyID string) bool { return ids[escape(keyID)] }, err
}

// Probe writes, lists, reads and deletes one small object in the repository. If one of those fails, it says which.
func (r *Repository) Probe(ctx context.Context) (action string, err error) {
	name := rand.Text()
	if err := r.objects.put(ctx, probesFolder+name, []byte(name)); err != nil {
		return "write to", err
	}
	defer func() {
		if failed := r.objects.remove(context.WithoutCancel(ctx), probesFolder+name); err == nil && failed != nil {
			action, err = "delete from", failed
		}
	}()
	if listed, err := r.objects.keysIn(ctx, probesFolder, name); err != nil {
		return "list", err
	} else if !listed[name] {
		return "list", errStore(errors.New("a list lacks an object that was just written"))
	}
	reader, err := r.objects.bucket.Get(ctx, r.objects.prefix+probesFolder+name)
	if err != nil {
		return "read from", errStore(err)
	}
	defer reader.Close()
	if read, err := io.ReadAll(io.LimitReader(reader, 1<<10)); err != nil {
		return "read from", errStore(err)
	} else if !bytes.Equal(read, []byte(name)) {
		return "read from", errStore(fmt.Errorf("an object of %d bytes came back changed", len(name)))
	}
	return "", nil
}
