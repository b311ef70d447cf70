package snapshot

import (
	"context"
	"maps"
	"slices"
	"time"
)

// Collected is what one collection removed.
type Collected struct {
	Snapshots, Packs int
	Bytes            int64
}

// Collect thins the snapshots of living sandboxes, removes deleted ones and those of dead sandboxes, and
// then the data that nothing needs. It is safe beside saves and loads, but only one may run at a time.
//
// alive must say yes of any sandbox that is running or paused, and whenever it cannot tell. If it answers from
// a list, take now before the list: a sandbox with a snapshot from after now counts as living.
func (s *Shelf) Collect(ctx context.Context, now time.Time, alive func(sandbox string) bool) (Collected, error) {
	c := collection{Shelf: s, now: now, alive: alive}
	for _, step := range []func(context.Context) error{c.dropSnapshots, c.dropNames, c.dropPacks} {
		if err := step(ctx); err != nil {
			return c.Collected, err
		}
	}
	return c.Collected, nil
}

type collection struct {
	*Shelf
	Collected
	now   time.Time
	alive func(string) bool
}

// dropSnapshots lists all that it may drop before it reads the holds and pauses, so those are newer than the list.
func (c *collection) dropSnapshots(ctx context.Context) error {
	pauses, err := c.keysIn(ctx, pausedFolder, "")
	if err != nil {
		return err
	}
	marked, stored, err := c.manifests(ctx, "")
	if err != nil {
		return err
	}
	infos, err := c.describe(ctx, stored, marked)
	if err != nil {
		return err
	}
	histories := map[string][]Info{}
	for _, info := range infos {
		histories[info.Sandbox] = append(histories[info.Sandbox], info)
	}
	needed, living, err := c.judge(ctx, histories, pauses)
	if err != nil {
		return err
	}

	doomed := slices.Collect(maps.Keys(marked))
	for sandbox, history := range histories {
		if living[sandbox] {
			doomed = append(doomed, thin(history, c.now)...)
			continue
		}
		for _, info := range history {
			if !info.Kept {
				doomed = append(doomed, info.ID)
			}
		}
	}
	slices.Sort(doomed)
	for _, id := range slices.DeleteFunc(doomed, func(name string) bool { return needed[idOf(name)] }) {
		// The mark goes last, so that a deleted snapshot never shows again.
		if stored[id] {
			if err = c.remove(ctx, manifestsFolder+id); err == nil {
				c.Snapshots++
			}
		}
		if err == nil && marked[id] {
			err = c.remove(ctx, deletedFolder+id)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// judge gives each sandbox one verdict, and finds the snapshots that the living go on from.
// It removes the pauses of the dead, if they were there before their snapshots were listed.
func (c *collection) judge(ctx context.Context, histories map[string][]Info, oldPauses map[string]bool) (needed, living map[string]bool, err error) {
	holds, err := c.holds(ctx)
	if err != nil {
		return nil, nil, err
	}
	needed, living = map[string]bool{}, map[string]bool{}
	for _, h := range holds {
		needed[h.Head], needed[h.Next], living[h.Sandbox] = true, true, true
	}
	for sandbox, history := range histories {
		living[sandbox] = living[sandbox] || history[len(history)-1].Time.After(c.now) || c.alive(sandbox)
	}
	// A pause is marked before its hold goes, so this listing has each whose hold was missed.
	pauses, err := c.keysIn(ctx, pausedFolder, "")
	if err != nil {
		return nil, nil, err
	}
	for _, sandbox := range slices.Sorted(maps.Keys(pauses)) {
		var pause Paused
		if verdict, judged := living[sandbox]; verdict || !oldPauses[sandbox] || !judged && c.alive(sandbox) {
			pause, _, err = c.Paused(ctx, sandbox)
			needed[pause.Snapshot] = true
		} else {
			err = c.remove(ctx, pausedFolder+sandbox)
		}
		if err != nil {
			return nil, nil, err
		}
	}
	return needed, living, nil
}
