package snapshot

import (
	"context"

	"github.com/yurt-sandbox/yurt/internal/fault"
)

// CacheStep notes that a build's files, after the step with that key, are those of a snapshot of kind Step.
// An empty id stands for the build's base, which no step has changed yet.
func (s *Safe) CacheStep(ctx context.Context, key, id string) error {
	// The seal keeps whoever can write to the store from leading a key to another snapshot.
	return seal(ctx, s, stepsFolder+s.blind(key), id, nil)
}

// CachedSteps returns how many of a build's steps, from the first, the cache has, and the snapshot after the last of them, if any.
// They count as used.
func (s *Safe) CachedSteps(ctx context.Context, keys []string) (count int, last Info, err error) {
	names := make([]string, len(keys))
	for i, key := range keys {
		names[i] = s.blind(key)
	}
	for count = len(keys); count > 0; count-- {
		id, _, found, err := unseal[string](ctx, s, stepsFolder+names[count-1])
		var h header
		if found && id != "" {
			h, err = s.repo.Snapshots.readHeader(ctx, id)
		}
		switch code := fault.CodeOf(err); {
		case found && err == nil:
			return count, h.Info, s.repo.Builds.use(ctx, names[:count]...)
		case err != nil && code != fault.SnapshotNotFound && code != fault.SnapshotDamaged:
			return 0, Info{}, err
		}
	}
	return 0, Info{}, nil
}
