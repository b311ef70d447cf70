package snapshot

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/yurt-sandbox/yurt/internal/snapshot/bucket"
)

// S3 charges for each page of a listing, so a repository of more pages is listed less often.
const (
	objectsPerPage = 1000
	// A repository rests after each listing, however much happens in it. One of a single page does not.
	restPerPage, maxRest = 5 * time.Second, 5 * time.Minute
	// An idle repository is listed only in case the API has missed a write.
	idlePerPage, maxIdle = 5 * time.Minute, time.Hour
)

// Collector tends one repository with few requests. It tries each job as a dry run on what it remembers of the repository, and
// goes to the store only if that finds work. What is removed is always decided from new listings.
// It is not safe for concurrent use.
type Collector struct {
	known     *inventory
	live, dry *Repository
	// taken is when the whole repository was last listed, and listed when that or a collection last began.
	taken, listed time.Time
	asked         bool
}

func (r *Repository) NewCollector() *Collector {
	known := &inventory{Bucket: r.objects.bucket, folders: map[string]map[string]*listed{}}
	return &Collector{
		known: known,
		live:  newRepository(known, r.objects.tenant),
		dry:   newRepository(dryRun{known}, r.objects.tenant),
	}
}

// Ask says that something was deleted or has ended, so the next collection needs no dry run.
func (c *Collector) Ask() { c.asked = true }

// Collect is Repository.Collect, if there is work and the repository has rested. busyUntil is the latest time at which
// anybody is known to have written to the repository.
func (c *Collector) Collect(ctx context.Context, now, busyUntil time.Time, runs func(sandbox string) bool) (Collected, error) {
	objects, _ := c.known.size()
	pages := objects / objectsPerPage
	if now.Sub(c.listed) < min(time.Duration(pages)*restPerPage, maxRest) {
		return Collected{}, nil
	}
	age := now.Sub(c.taken)
	if age >= min(time.Duration(pages+1)*idlePerPage, maxIdle) || c.taken.Before(busyUntil) && (!c.asked || age >= time.Minute) {
		if err := c.known.take(ctx, c.live.objects.prefix); err != nil {
			return Collected{}, errStore(err)
		}
		c.taken, c.listed = now, now
	}
	if !c.asked {
		if _, err := c.dry.Collect(ctx, now, runs); err == nil {
			return Collected{}, nil
		}
	}
	freed, err := c.live.Collect(ctx, now, runs)
	c.listed, c.asked = now, c.asked && err != nil
	return freed, err
}

// Expire is Repository.Expire, if there is work.
func (c *Collector) Expire(ctx context.Context, now time.Time, inUse map[string]bool) error {
	if !c.taken.IsZero() && c.dry.Expire(ctx, now, inUse) == nil {
		return nil
	}
	return c.live.Expire(ctx, now, inUse)
}

// Records returns the builds' records that match, as they are now. It looks only if one that it remembers matches.
func (c *Collector) Records(ctx context.Context, match func(Record) bool) ([]Record, error) {
	if records, err := c.dry.Builds.Records(ctx); err == nil && !c.taken.IsZero() && !slices.ContainsFunc(records, match) {
		return nil, nil
	}
	records, err := c.live.Builds.Records(ctx)
	return slices.DeleteFunc(records, func(r Record) bool { return !match(r) }), err
}

// Size is Repository.Size as of a time, which is zero until the repository has been listed.
func (c *Collector) Size() (bytes int64, at time.Time) {
	_, bytes = c.known.size()
	return bytes, c.taken
}

// inventory is a bucket that remembers its listings, and the first two lines of the objects that it has read.
//
// Get gives only those two lines, and gives them as they were at the object's latest listing or later. The collector
// lists a folder before it reads from it, so it learns the same as if it had read each object at that moment.
type inventory struct {
	bucket.Bucket

	mu      sync.Mutex
	folders map[string]map[string]*listed // by folder, and then by whole key
}

type listed struct {
	bucket.Object
	head []byte // nil until it is read
}

// take lists everything under a repository's prefix, and reads ahead what every collection needs.
func (v *inventory) take(ctx context.Context, prefix string) error {
	objects, err := v.Walk(ctx, prefix)
	if err != nil {
		return err
	}
	v.replace(prefix, objects)
	var reads errgroup.Group
	reads.SetLimit(4 * transfers)
	for _, object := range objects {
		folder, _ := path.Split(strings.TrimPrefix(object.Key, prefix))
		if object.ETag != "" && (folder == manifestsFolder || folder == pausedFolder || folder == holdsFolder) {
			reads.Go(func() error {
				_, _ = v.Get(ctx, object.Key) // the collection tries again, and knows what a failure means
				return nil
			})
		}
	}
	return reads.Wait()
}

// replace makes objects all that is known under a prefix.
func (v *inventory) replace(prefix string, objects []bucket.Object) {
	v.mu.Lock()
	defer v.mu.Unlock()
	entries := make([]*listed, len(objects))
	for i, object := range objects {
		entries[i] = v.folders[path.Dir(object.Key)][object.Key]
		if old := entries[i]; old == nil || old.ETag != object.ETag || !old.Modified.Equal(object.Modified) || old.ETag == "" {
			entries[i] = &listed{Object: object}
		}
	}
	for name, folder := range v.folders {
		if name == path.Dir(prefix) || strings.HasPrefix(name, prefix) {
			maps.DeleteFunc(folder, func(key string, _ *listed) bool { return strings.HasPrefix(key, prefix) })
		}
	}
	for _, entry := range entries {
		v.add(entry)
	}
}

func (v *inventory) add(entry *listed) {
	folder := path.Dir(entry.Key)
	if v.folders[folder] == nil {
		v.folders[folder] = map[string]*listed{}
	}
	v.folders[folder][entry.Key] = entry
}

func (v *inventory) size() (objects int, total int64) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, folder := range v.folders {
		for _, entry := range folder {
			objects, total = objects+1, total+entry.Size
		}
	}
	return objects, total
}

func (v *inventory) List(ctx context.Context, prefix string) ([]bucket.Object, error) {
	objects, err := v.Bucket.List(ctx, prefix)
	if err == nil {
		v.replace(prefix, objects)
	}
	return objects, err
}

func (v *inventory) Get(ctx context.Context, key string) (io.ReadCloser, error) {
	var head []byte
	v.mu.Lock()
	entry := v.folders[path.Dir(key)][key]
	if entry != nil {
		head = entry.head
	}
	v.mu.Unlock()
	if head != nil {
		return io.NopCloser(bytes.NewReader(head)), nil
	}
	object, err := v.Bucket.Get(ctx, key)
	if err != nil {
		return nil, err
	}
	defer object.Close()
	line, sum, err := readHead(bufio.NewReader(io.LimitReader(object, maxObject)))
	if err != nil {
		return nil, err
	}
	head = slices.Concat(line, []byte("\n"), sum)
	if entry != nil && entry.ETag != "" && bytes.Equal(sum, checksumLine(line)) {
		v.mu.Lock()
		entry.head = head
		v.mu.Unlock()
	}
	return io.NopCloser(bytes.NewReader(head)), nil
}

func (v *inventory) Put(ctx context.Context, key string, data []byte) error {
	err := v.Bucket.Put(ctx, key, data)
	if err == nil {
		v.mu.Lock()
		defer v.mu.Unlock()
		v.add(&listed{Object: bucket.Object{Key: key, Size: int64(len(data)), Modified: time.Now()}})
	}
	return err
}

func (v *inventory) Delete(ctx context.Context, key string) error {
	err := v.Bucket.Delete(ctx, key)
	if err == nil {
		v.mu.Lock()
		defer v.mu.Unlock()
		delete(v.folders[path.Dir(key)], key)
	}
	return err
}

// dryRun lists from an inventory's memory, which may be out of date, and so refuses every change.
type dryRun struct{ *inventory }

var errDryRun = errors.New("a dry run changes nothing")

func (dryRun) Put(context.Context, string, []byte) error { return errDryRun }
func (dryRun) Delete(context.Context, string) error      { return errDryRun }

func (d dryRun) List(_ context.Context, prefix string) (objects []bucket.Object, _ error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for key, entry := range d.folders[path.Dir(prefix)] {
		if strings.HasPrefix(key, prefix) {
			objects = append(objects, entry.Object)
		}
	}
	slices.SortFunc(objects, func(a, b bucket.Object) int { return strings.Compare(a.Key, b.Key) })
	return objects, nil
}
