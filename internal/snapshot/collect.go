package snapshot

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/snapshot/bucket"
	"github.com/yurt-sandbox/yurt/internal/sorted"
)

// keepEndingsAtLeast lets an upload that was under way at an end arrive while the note of that end is still there.
const keepEndingsAtLeast = 10 * time.Minute

type Collected struct {
	Snapshots, Packs int
	Bytes            int64
}

// Collect thins snapshots, removes deleted ones and those whose sandbox has an Ending, and then
// the data that nothing needs. It is safe beside saves and loads, but only one may run at a time.
//
// runs only decides whether an old hold is still in use, and never costs a snapshot. It must say yes whenever it cannot tell.
func (r *Repository) Collect(ctx context.Context, now time.Time, runs func(sandbox string) bool) (Collected, error) {
	c := collection{repo: r, now: now, runs: runs, remaining: map[string]bool{}}
	for _, step := range []func(context.Context) error{c.listEndings, c.dropSnapshots, c.dropHistory, c.dropNames, c.dropPacks} {
		if err := step(ctx); err != nil {
			return c.Collected, err
		}
	}
	return c.Collected, nil
}

type collection struct {
	repo *Repository
	Collected
	now  time.Time
	runs func(string) bool

	// endNotes are newest first, and hasEnded has their sandboxes.
	endNotes []bucket.Object
	hasEnded map[string]bool
	// remaining has the sandboxes with a hold or an unnamed snapshot that this collection leaves.
	remaining map[string]bool
}

func (c *collection) listEndings(ctx context.Context) (err error) {
	c.endNotes, err = c.repo.Markers.newestEndings(ctx)
	c.hasEnded = map[string]bool{}
	for _, object := range c.endNotes {
		c.hasEnded[object.Key] = true
	}
	return err
}

// dropSnapshots lists all that it may drop before it reads the holds and pauses, so those are newer than the list.
func (c *collection) dropSnapshots(ctx context.Context) error {
	asked, err := c.repo.objects.keysIn(ctx, askedFolder, "")
	if err != nil {
		return err
	}
	marked, stored, err := c.repo.Snapshots.manifests(ctx, "")
	if err != nil {
		return err
	}
	infos, err := c.repo.Snapshots.describe(ctx, stored, marked)
	if err != nil {
		return err
	}
	histories := map[string][]Info{}
	for _, info := range infos {
		histories[info.Sandbox] = append(histories[info.Sandbox], info)
	}
	needed, err := c.inUse(ctx)
	if err != nil {
		return err
	}

	doomed := slices.Collect(maps.Keys(marked))
	for sandbox, history := range sorted.Map(histories) {
		over, err := c.pastRetention(ctx, sandbox, history, asked)
		if err != nil {
			return err
		}
		doomed = append(doomed, over...)
	}
	slices.Sort(doomed)
	for _, id := range slices.DeleteFunc(doomed, func(name string) bool { return needed[idOf(name)] }) {
		// The mark goes last, so that a deleted snapshot never shows again.
		if stored[id] {
			if err = c.repo.objects.remove(ctx, manifestsFolder+id); err == nil {
				c.Snapshots++
				delete(stored, id)
			}
		}
		if err == nil && marked[id] {
			err = c.repo.objects.remove(ctx, deletedFolder+id)
		}
		if err != nil {
			return err
		}
	}
	for _, info := range infos {
		c.remaining[info.Sandbox] = c.remaining[info.Sandbox] || (stored[info.ID] && !info.Kept)
	}
	for id := range sorted.Map(asked) {
		if !stored[id] && err == nil {
			err = c.repo.objects.remove(ctx, askedFolder+id)
		}
	}
	return err
}

// pastRetention returns the snapshots of one sandbox whose time is up.
func (c *collection) pastRetention(ctx context.Context, sandbox string, history []Info, asked map[string]bool) (ids []string, _ error) {
	if !c.hasEnded[sandbox] {
		return thin(history, c.now), nil
	}
	unkept := slices.DeleteFunc(slices.Clone(history), func(info Info) bool { return info.Kept })
	if len(unkept) == 0 {
		return nil, nil
	}
	ending, found, err := c.repo.Markers.Ended(ctx, sandbox)
	if !found {
		return nil, unlessDamaged(err) // a damaged note does not say what may go
	}
	for _, info := range unkept {
		askedFor := info.Kind == Manual || info.Kind == Checkpoint || asked[info.ID]
		if !c.now.Before(ending.KeptUntil) || !lifecycle.Spares(ending.Code, askedFor) {
			ids = append(ids, info.ID)
		}
	}
	return ids, nil
}

// inUse finds the snapshots that running and paused sandboxes go on from. It removes the pauses of those that have ended.
func (c *collection) inUse(ctx context.Context) (map[string]bool, error) {
	holds, err := c.holds(ctx)
	if err != nil {
		return nil, err
	}
	needed := map[string]bool{}
	for _, h := range holds {
		needed[h.Head], needed[h.Next], c.remaining[h.Sandbox] = true, true, true
	}
	// A pause is marked before its hold goes, so this listing has each whose hold was missed.
	pauses, err := c.repo.objects.keysIn(ctx, pausedFolder, "")
	if err != nil {
		return nil, err
	}
	for sandbox := range sorted.Map(pauses) {
		var pause lifecycle.Pause
		if c.hasEnded[sandbox] {
			// The pause marker goes last, since this loop finds the sandbox by it.
			err = c.repo.objects.remove(ctx, issuedFolder+sandbox, pausedFolder+sandbox)
		} else {
			pause, _, err = c.repo.Markers.Paused(ctx, sandbox)
			needed[pause.Snapshot], c.remaining[sandbox] = true, true
		}
		if err != nil {
			return nil, err
		}
	}
	return needed, nil
}

// dropHistory bounds the endings and the logs. An ending stays for as long as there is something left for it to delete.
func (c *collection) dropHistory(ctx context.Context) error {
	logs, err := c.repo.objects.list(ctx, sandboxLogsFolder, "")
	if err != nil {
		return err
	}
	var doomed []string
	for i, object := range c.endNotes {
		if age := c.now.Sub(object.Modified); !c.remaining[object.Key] && (age > KeepEndings || (i >= MaxEndings && age > keepEndingsAtLeast)) {
			doomed = append(doomed, sandboxLogsFolder+object.Key, endedFolder+object.Key)
		}
	}
	// A sandbox whose create failed has a log, and never gets an ending.
	for _, log := range logs {
		if !c.hasEnded[log.Key] && !c.remaining[log.Key] && c.now.Sub(log.Modified) > KeepEndings {
			doomed = append(doomed, sandboxLogsFolder+log.Key)
		}
	}
	return c.repo.objects.remove(ctx, doomed...)
}

// holds reads the holds, and removes those that a dead sandbox left long ago.
func (c *collection) holds(ctx context.Context) ([]hold, error) {
	objects, err := c.repo.objects.list(ctx, holdsFolder, "")
	if err != nil {
		return nil, err
	}
	var holds []hold
	for _, object := range objects {
		h, found, err := readNote[hold](ctx, c.repo.objects, holdsFolder+object.Key)
		if fault.CodeOf(err) == fault.SnapshotDamaged {
			h.Sandbox, found = SandboxOf(object.Key), true
		}
		if found && c.now.Sub(object.Modified) > HoldGrace && (c.hasEnded[h.Sandbox] || !c.runs(h.Sandbox)) {
			err = c.repo.objects.remove(ctx, holdsFolder+object.Key)
		} else if found {
			holds = append(holds, h)
		}
		if err != nil {
			return nil, err
		}
	}
	return holds, nil
}

// tiers say how closely snapshots are kept at each age. Past the last, only the newest stays.
var tiers = []struct{ upTo, oneEvery time.Duration }{
	{15 * time.Minute, 0},
	{2 * time.Hour, time.Minute},
	{24 * time.Hour, 15 * time.Minute},
	{7 * 24 * time.Hour, 4 * time.Hour},
	{30 * 24 * time.Hour, 24 * time.Hour},
}

// deliberateFor is how long a snapshot that somebody asked for, such as a checkpoint, escapes thinning.
const deliberateFor = 24 * time.Hour

// thin returns the ids to drop among one living sandbox's snapshots, which are oldest first.
// Each period keeps its first, so what is kept now was also kept at every time before.
func thin(history []Info, now time.Time) (drop []string) {
	type period struct {
		length time.Duration
		start  int64
	}
	taken := map[period]bool{}
	for i, info := range history {
		age := now.Sub(info.Time)
		if info.Kept || i == len(history)-1 || info.Kind != Rolling && age < deliberateFor {
			continue
		}
		keep := false
		for _, tier := range tiers {
			if age < tier.upTo {
				p := period{tier.oneEvery, info.Time.Truncate(tier.oneEvery).UnixNano()}
				keep, taken[p] = tier.oneEvery == 0 || !taken[p], true
				break
			}
		}
		if !keep {
			drop = append(drop, info.ID)
		}
	}
	return drop
}
