package snapshot

import (
	"cmp"
	"context"
	"iter"
	"maps"
	"slices"
	"strings"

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

func (o *objects) remove(ctx context.Context, key string) error {
	return errStore(o.bucket.Delete(ctx, o.prefix+key))
}

// sorted ranges over a map in the order of its keys, so that a simulation sees the same calls to the bucket in each run.
func sorted[K cmp.Ordered, V any](m map[K]V) iter.Seq2[K, V] {
	return func(yield func(K, V) bool) {
		for _, key := range slices.Sorted(maps.Keys(m)) {
			if !yield(key, m[key]) {
				return
			}
		}
	}
}
