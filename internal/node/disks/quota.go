package disks

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/image"
	"github.com/yurt-sandbox/yurt/internal/node/host"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

const (
	// quotaShare makes the default quota one part in so many of the data directory's file system.
	quotaShare = 4
	// quotaInterval is how often a tenant's files are measured while one of them grows.
	quotaInterval = 100 * time.Millisecond
)

// quota bounds the space that each tenant's disks and booted snapshots take on the node.
// The operator's templates have none: one tenant could use it up for all.
type quota struct {
	bytes     int64
	dir       string
	templates host.Templates
	// used lists the disks and snapshots of a tenant's sandboxes.
	used func(tenant string) []string
	// accounts has an *account for each tenant.
	accounts sync.Map
}

// account orders a tenant's evictions and pins, so that a file which is found after it was pinned stays.
type account struct {
	sync.Mutex
	pins []pin
}

// pin keeps a file for a request or a start, which no sandbox's record names yet.
type pin struct {
	path  string
	until <-chan struct{}
}

func (p pin) over() bool { return wait.Closed(p.until) }

// lock also forgets the pins that are over.
func (q *quota) lock(owner string) *account {
	stored, _ := q.accounts.LoadOrStore(owner, new(account))
	a := stored.(*account)
	a.Lock()
	a.pins = slices.DeleteFunc(a.pins, pin.over)
	return a
}

// pin keeps path, which need not exist yet, from eviction until ctx ends.
func (q *quota) pin(ctx context.Context, owner, path string) {
	if owner != SharedOwner {
		a := q.lock(owner)
		defer a.Unlock()
		a.pins = append(a.pins, pin{path, ctx.Done()})
	}
}

// enforce evicts the owner's unused files, least recently used first, until the rest fit. It fails if they do not.
func (q *quota) enforce(owner string) error {
	if owner == SharedOwner {
		return nil
	}
	a := q.lock(owner)
	defer a.Unlock()
	files, err := q.filesOf(owner)
	if err != nil {
		return err
	}
	var total int64
	for _, file := range files {
		total += file.bytes
	}
	if total <= q.bytes {
		return nil
	}
	// A sandbox's record takes over from a pin, so the pins must be read first.
	needed := q.used(owner)
	for _, pin := range a.pins {
		needed = append(needed, pin.path)
	}
	slices.SortFunc(files, func(a, b ownedFile) int { return a.used.Compare(b.used) })
	for _, file := range files {
		if disk, _, _ := strings.Cut(file.path, image.ScratchMark); file.evict == nil || slices.Contains(needed, disk) {
			continue
		}
		if err := file.evict(); err != nil {
			return err
		}
		if total -= file.bytes; total <= q.bytes {
			return nil
		}
	}
	return fault.New(fault.NoCapacity, "the images and templates that tenant %q is using or making need more than its quota of %d MiB on the node's disk; "+
		"end sandboxes of its other templates there, use a smaller image, or raise the plugin's disk.tenant_quota_mb", owner, q.bytes>>20)
}

// during runs write, which adds to the owner's files an amount that nobody knows ahead. It cancels write once they do not fit.
func (q *quota) during(ctx context.Context, owner string, write func(context.Context) error) error {
	writing, stop := context.WithCancel(ctx)
	defer stop()
	var refusal error
	var watching sync.WaitGroup
	watching.Go(func() {
		for refusal == nil && wait.For(writing, quotaInterval) == nil {
			refusal = q.enforce(owner)
		}
		stop()
	})
	err := write(writing)
	stop()
	watching.Wait()
	switch {
	case refusal != nil:
		return refusal
	case err != nil:
		return err
	}
	return q.enforce(owner)
}

// ownedFile is a disk, a file from which one is being made, or a booted snapshot.
type ownedFile struct {
	path  string
	bytes int64
	used  time.Time
	evict func() error // nil for a snapshot that is being made
}

func (q *quota) filesOf(owner string) (files []ownedFile, _ error) {
	entries, err := os.ReadDir(q.dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, entry := range entries {
		if path := filepath.Join(q.dir, entry.Name()); strings.HasPrefix(entry.Name(), ownerPrefix(owner)) && entry.Type().IsRegular() {
			files = append(files, measureFile(path, func() error { return os.RemoveAll(path) }))
		}
	}
	finished, unfinished, err := q.templates.SnapshotsOf(owner)
	for _, dir := range finished {
		files = append(files, measureFile(dir, func() error { return q.templates.Evict(dir) }))
	}
	for _, dir := range unfinished {
		files = append(files, measureFile(dir, nil))
	}
	return files, err
}

// measureFile counts no holes, and nothing for what has gone meanwhile.
func measureFile(path string, evict func() error) ownedFile {
	file := ownedFile{path: path, evict: evict}
	_ = filepath.Walk(path, func(name string, info fs.FileInfo, err error) error {
		if err == nil && name == path {
			file.used = info.ModTime()
		}
		if err == nil && info.Mode().IsRegular() {
			file.bytes += min(info.Size(), info.Sys().(*syscall.Stat_t).Blocks*512)
		}
		return nil
	})
	return file
}
