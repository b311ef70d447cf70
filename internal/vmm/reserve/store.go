//go:build linux

package reserve

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/snapshot/bucket"
	"github.com/yurt-sandbox/yurt/internal/vmm/volume"
)

// smallObject is the most that a store takes below its floor. The notes by which snapshots are deleted are smaller.
const smallObject = 16 << 10

// StoreDir is the directory of a snapshot store, or "" for one that is elsewhere.
type StoreDir string

// Usage returns how many more bytes of snapshots the store takes, and the size of its file system.
// known is false for a store that does not say.
func (d StoreDir) Usage() (room, size int64, known bool) {
	if d == "" {
		return 0, 0, false
	}
	free, size, err := volume.Usage(string(d))
	if parent := StoreDir(filepath.Dir(string(d))); errors.Is(err, fs.ErrNotExist) && parent != d { // it is made at its first use
		return parent.Usage()
	}
	return max(0, free-floorOf(size)), size, err == nil
}

// Takes reports whether the store has room for so many bytes, as far as can be known.
func (d StoreDir) Takes(bytes int64) bool {
	room, _, known := d.Usage()
	return !known || bytes <= room
}

// Full reports whether the store has too little room to count on for a snapshot.
func (d StoreDir) Full() bool {
	room, size, known := d.Usage()
	return known && room < floorOf(size)/2
}

// Guarded returns b, which is the store in d, refusing the data that would fill its file system.
func (d StoreDir) Guarded(b bucket.Bucket) bucket.Bucket { return guarded{b, d} }

type guarded struct {
	bucket.Bucket
	dir StoreDir
}

func (g guarded) Put(ctx context.Context, key string, data []byte) error {
	if len(data) > smallObject && !g.dir.Takes(int64(len(data))) {
		return fault.New(fault.Unavailable, "the snapshot store is full; delete snapshots or paused sandboxes, or have an operator give it more space")
	}
	return g.Bucket.Put(ctx, key, data)
}
