package snapshot

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/yurt-sandbox/yurt/internal/snapshot/bucket"
	"github.com/yurt-sandbox/yurt/internal/sorted"
)

const (
	keepUnusedDays = 7
	// KeepUnused is how long builds without a tag, images, cached steps and uploads stay after their last use.
	KeepUnused = keepUnusedDays * 24 * time.Hour
	// KeepLogs is how long a build's log stays, if the build does.
	KeepLogs = 30 * 24 * time.Hour
	// MaxCachedSteps bounds a tenant's cache. Those that were used longest ago go first.
	MaxCachedSteps = 1000

	// useEvery spares the store a write for each use.
	useEvery = time.Hour
	// orphanGrace covers what is written ahead of the note that names it.
	orphanGrace = MaxBuildTime + time.Hour
)

// lastUses gives the time of each mark of use, by the name of a build, a step or an upload.
func (b *Builds) lastUses(ctx context.Context) (map[string]time.Time, error) {
	marks, err := b.objects.list(ctx, usedFolder, "")
	uses := map[string]time.Time{}
	for _, mark := range marks {
		uses[mark.Key] = mark.Modified
	}
	return uses, err
}

func (b *Builds) use(ctx context.Context, names ...string) error {
	uses, err := b.lastUses(ctx)
	for _, name := range names {
		if err == nil && time.Since(uses[name]) > useEvery {
			err = b.objects.mark(ctx, usedFolder+name)
		}
	}
	return err
}

// Expire deletes what builds have left and nobody uses, and leaves its data to Collect. Only one of the two may run
// at a time. inUse has the builds of all pools and sandboxes. Those, and the ones that a tag leads to, count as used now.
func (r *Repository) Expire(ctx context.Context, now time.Time, inUse map[string]bool) error {
	e := expiry{repo: r, now: now, inUse: inUse}
	var err error
	if e.uses, err = r.Builds.lastUses(ctx); err != nil {
		return err
	}
	for _, step := range []func(context.Context) error{e.dropBuilds, e.dropRecords, e.dropSteps, e.dropUploads} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	// A mark that is this old keeps nothing any more.
	return e.drop(ctx, usedFolder, func(mark bucket.Object) bool { return !e.inUse[mark.Key] && now.Sub(mark.Modified) > 2*KeepUnused })
}

type expiry struct {
	repo  *Repository
	now   time.Time
	inUse map[string]bool
	uses  map[string]time.Time
}

// idle is the time since an object was stored or used.
func (e *expiry) idle(name string, stored time.Time) time.Duration {
	return min(e.now.Sub(stored), e.now.Sub(e.uses[name]))
}

func (e *expiry) drop(ctx context.Context, folder string, doomed func(bucket.Object) bool) error {
	objects, err := e.repo.objects.list(ctx, folder, "")
	for _, object := range objects {
		if err == nil && doomed(object) {
			err = e.repo.objects.remove(ctx, folder+object.Key)
		}
	}
	return err
}

func (e *expiry) dropBuilds(ctx context.Context) error {
	builds, err := e.repo.Builds.storedAt(ctx)
	if err != nil {
		return err
	}
	tags, err := e.repo.Builds.Tags(ctx)
	if err != nil {
		return err
	}
	var needed []string
	for id, stored := range sorted.Map(builds) {
		if e.inUse[id] || slices.ContainsFunc(tags, func(t Tag) bool { return t.Build == id }) {
			needed = append(needed, id)
		} else if e.idle(id, stored) > KeepUnused {
			if err := e.dropBuild(ctx, id); err != nil {
				return err
			}
		}
	}
	return e.repo.Builds.use(ctx, needed...)
}

// dropBuild takes the deletion back if Builds.Use was called meanwhile.
func (e *expiry) dropBuild(ctx context.Context, id string) error {
	if err := e.repo.Builds.Delete(ctx, id); err != nil {
		return err
	}
	uses, err := e.repo.Builds.lastUses(ctx)
	if err != nil || uses[id].Equal(e.uses[id]) {
		return err
	}
	return e.drop(ctx, deletedFolder, func(mark bucket.Object) bool { return idOf(mark.Key) == id })
}

// dropRecords removes those of builds that are gone or failed long ago, and all that belongs to no record.
func (e *expiry) dropRecords(ctx context.Context) error {
	records, err := e.repo.Builds.Records(ctx)
	if err != nil {
		return err
	}
	builds, err := e.repo.Builds.storedAt(ctx) // later, since a build is stored before its record says so
	if err != nil {
		return err
	}
	kept := map[string]bool{}
	for _, r := range records {
		_, stored := builds[r.ID]
		kept[r.ID] = stored || r.Login != "" || r.Status != Ready && min(e.now.Sub(r.Created), e.now.Sub(r.Heartbeat)) <= KeepUnused
		if !kept[r.ID] {
			if err := e.repo.objects.remove(ctx, recordsFolder+r.ID); err != nil {
				return err
			}
		}
	}
	for folder, lifetime := range sorted.Map(map[string]time.Duration{reportsFolder: 0, logsFolder: KeepLogs, cancelsFolder: StartWithin + MaxBuildTime}) {
		err := e.drop(ctx, folder, func(o bucket.Object) bool {
			age := e.now.Sub(o.Modified)
			return !kept[idOf(o.Key)] && age > orphanGrace || lifetime > 0 && age > lifetime
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// expireNotes removes the notes of a folder that are long unused or beyond the most, and returns the values of the others.
func expireNotes[T any](ctx context.Context, e *expiry, folder string, most int) (values []T, _ error) {
	notes, err := e.repo.objects.list(ctx, folder, "")
	if err != nil {
		return nil, err
	}
	slices.SortFunc(notes, func(a, b bucket.Object) int { return cmp.Compare(e.idle(a.Key, a.Modified), e.idle(b.Key, b.Modified)) })
	for i, n := range notes {
		var value T
		found := false
		if i < most && e.idle(n.Key, n.Modified) <= KeepUnused {
			value, found, err = readNote[T](ctx, e.repo.objects, folder+n.Key)
		}
		if found {
			values = append(values, value)
		} else if unlessDamaged(err) == nil {
			err = e.repo.objects.remove(ctx, folder+n.Key)
		}
		if err != nil {
			return nil, err
		}
	}
	return values, nil
}

func (e *expiry) dropSteps(ctx context.Context) error {
	cached, err := expireNotes[string](ctx, e, stepsFolder, MaxCachedSteps)
	if err != nil {
		return err
	}
	marked, stored, err := e.repo.Snapshots.manifests(ctx, "")
	if err != nil {
		return err
	}
	maps.DeleteFunc(stored, func(id string, _ bool) bool { return slices.Contains(cached, id) })
	infos, err := e.repo.Snapshots.describe(ctx, stored, marked)
	for _, info := range infos {
		if err == nil && info.Kind == Step && e.now.Sub(info.Time) > orphanGrace {
			err = e.repo.Snapshots.Delete(ctx, info.ID)
		}
	}
	return err
}

func (e *expiry) dropUploads(ctx context.Context) error {
	const maxUploads = 10_000
	uploads, err := expireNotes[Upload](ctx, e, uploadsFolder, maxUploads)
	if err != nil {
		return err
	}
	batches := map[string]bool{}
	for _, u := range uploads {
		batches[u.Batch] = true
	}
	return e.drop(ctx, partsFolder, func(part bucket.Object) bool {
		batch, _, _ := strings.Cut(part.Key, "-")
		return !batches[batch] && e.now.Sub(part.Modified) > StartWithin
	})
}
