package snapshot

import (
	"context"
	"slices"
	"time"
)

// S3 charges for each page of a listing, so a repository of more pages is listed less often.
const (
	objectsPerPage = 1000
	// A repository rests after each listing, however much happens on it. One of a single page does not.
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

// NewCollector returns one that remembers nothing yet.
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
