package snapshot

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/snapshot/bucket"
	"github.com/yurt-sandbox/yurt/internal/snapshot/layer"
)

var errMissing = errors.New("the store has no such pack")

// Cache keeps packs on a node, still encrypted, and drops the least recently used when it is over its
// limit. A pack that is open stays readable after that, and so takes room until it is closed.
// The directory is the only truth, so it may be emptied at any time.
type Cache struct {
	dir   string
	limit int64

	mu sync.Mutex
	// used is at least the bytes in the directory. It is counted afresh whenever it passes the limit.
	used int64

	// verified is about the store's packs, whether or not they are cached.
	verified *lru.Cache[string, verification]
}

// OpenCache returns the cache in dir, which no other process uses.
func OpenCache(dir string, limit int64) *Cache {
	c := &Cache{dir: dir, limit: limit}
	c.verified, _ = lru.New[string, verification](maxVerified) // it fails only for a size under 1
	unfinished, _ := fs.Glob(os.DirFS(dir), ".*")
	for _, name := range unfinished {
		_ = os.Remove(filepath.Join(dir, name))
	}
	c.trim(limit / 10 * 9)
	return c
}

func (c *Cache) path(tenant, pack string) string {
	return filepath.Join(c.dir, escape(tenant)+"@"+escape(pack))
}

func (c *Cache) has(o *objects, pack string) bool {
	_, err := os.Stat(c.path(o.tenant, pack))
	return err == nil
}

// Drop removes a pack that has gone bad, so that the next reader fetches the store's.
func (c *Cache) Drop(tenant, pack string) { _ = os.Remove(c.path(tenant, pack)) }

func (c *Cache) DropTenant(tenant string) error {
	entries, err := os.ReadDir(c.dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), escape(tenant)+"@") {
			err = errors.Join(err, os.RemoveAll(filepath.Join(c.dir, entry.Name())))
		}
	}
	return err
}

// add keeps a pack that was just uploaded, if there is room.
func (c *Cache) add(o *objects, pack string, data []byte) {
	if file, err := c.write(c.path(o.tenant, pack), data); err == nil {
		_ = file.Close()
	}
}

func (c *Cache) open(ctx context.Context, o *objects, name string, described pack) (*os.File, error) {
	path := c.path(o.tenant, name)
	if file, err := os.Open(path); err == nil {
		if info, err := file.Stat(); err == nil && info.Size() == described.Size {
			_ = os.Chtimes(path, time.Time{}, time.Now()) // at worst it is dropped early
			return file, nil
		}
		_ = file.Close()
	}
	key := o.prefix + packsFolder + name
	object, err := o.bucket.Get(ctx, key)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errMissing
	} else if err != nil {
		return nil, errStore(err)
	}
	defer object.Close()
	data := bytes.NewBuffer(make([]byte, 0, described.Size+bytes.MinRead))
	if _, err := data.ReadFrom(io.LimitReader(object, described.Size+1)); err != nil {
		return nil, errStore(err)
	}
	// Each frame is checked as it is read, but a guest's page fault is too late to learn of damage.
	if sum := sha256.Sum256(data.Bytes()); !bytes.Equal(sum[:], described.SHA256) {
		c.verified.Remove(key)
		return nil, layer.ErrDamaged
	}
	c.verified.Add(key, verification{bucket.Stamp(object), time.Now()})
	file, err := c.write(path, data.Bytes())
	if err != nil {
		return nil, fault.Wrap(err, fault.Unavailable, "the node cannot write to its snapshot cache; its disk may be full")
	}
	return file, nil
}

// write returns the file open for reading alone.
func (c *Cache) write(path string, data []byte) (*os.File, error) {
	if err := os.MkdirAll(c.dir, 0o700); err != nil {
		return nil, err
	}
	temp := filepath.Join(c.dir, "."+random(16))
	defer func() { _ = os.Remove(temp) }()
	if err := os.WriteFile(temp, data, 0o600); err != nil {
		return nil, err
	}
	file, err := os.Open(temp)
	if err != nil {
		return nil, err
	}
	if err := os.Rename(temp, path); err != nil {
		_ = file.Close()
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.used += int64(len(data)); c.used > c.limit {
		c.trim(c.limit / 10 * 9) // well under, so that it need not run again at the next pack
	}
	return file, nil
}

// Shed gives up that many bytes, or all that it has, for a node that needs the space.
func (c *Cache) Shed(bytes int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.used > 0 && bytes > 0 {
		c.trim(c.used - bytes)
	}
}

// trim keeps at most so many bytes. The caller holds mu.
func (c *Cache) trim(keep int64) {
	entries, _ := os.ReadDir(c.dir)
	var files []fs.FileInfo
	c.used = 0
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && !strings.HasPrefix(entry.Name(), ".") {
			files, c.used = append(files, info), c.used+info.Size()
		}
	}
	slices.SortFunc(files, func(a, b fs.FileInfo) int { return a.ModTime().Compare(b.ModTime()) })
	for _, oldest := range files {
		if c.used > keep && os.Remove(filepath.Join(c.dir, oldest.Name())) == nil {
			c.used -= oldest.Size()
		}
	}
}
