package snapshot

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
)

const (
	// holdGrace covers a sandbox that holds a snapshot and has no record yet, such as a fork that is starting.
	holdGrace = time.Hour
	// baseLifetime is how long a template's base is offered to new sandboxes after nothing else uses its data.
	baseLifetime = 24 * time.Hour
)

// Collected is what one collection removed.
type Collected struct {
	Snapshots, Packs int
	Bytes            int64
}

// Collect thins the snapshots of living sandboxes, removes deleted ones and those of dead sandboxes, and
// then the data that nothing needs. alive must say yes of any sandbox that is running or paused, and
// whenever it cannot tell. It is safe beside saves and loads, but only one may run at a time.
func (s *Shelf) Collect(ctx context.Context, now time.Time, alive func(sandbox string) bool) (Collected, error) {
	c := collection{Shelf: s, now: now, alive: alive}
	err := c.dropSnapshots(ctx)
	if err == nil {
		err = c.dropPacks(ctx)
	}
	return c.Collected, err
}

type collection struct {
	*Shelf
	Collected
	now   time.Time
	alive func(string) bool
}

func (c *collection) dropSnapshots(ctx context.Context) error {
	// Listed before anything is judged, so that no snapshot is newer than the verdict on its sandbox.
	infos, err := c.List(ctx, "")
	if err != nil {
		return err
	}
	doomed, err := c.deleted(ctx, "")
	if err != nil {
		return err
	}
	holds, err := c.holds(ctx)
	if err != nil {
		return err
	}
	needed, holding := map[string]bool{}, map[string]bool{}
	for _, h := range holds {
		needed[h.Head], holding[h.Sandbox] = true, true
	}
	living := func(sandbox string) bool { return holding[sandbox] || c.alive(sandbox) }
	if err := c.keepPauses(ctx, living, needed); err != nil {
		return err
	}

	histories := map[string][]Info{}
	for _, info := range infos {
		histories[info.Sandbox] = append(histories[info.Sandbox], info)
	}
	for sandbox, history := range histories {
		if living(sandbox) {
			for _, id := range thin(history, c.now) {
				doomed[id] = true
			}
			// A lineage that has just saved needs that snapshot, and its hold still names the one before.
			needed[history[len(history)-1].ID] = true
			continue
		}
		for _, info := range history {
			if !info.Kept {
				doomed[info.ID] = true
			}
		}
	}
	for id := range doomed {
		if needed[id] || holding[SandboxOf(id)] && !slices.ContainsFunc(infos, func(info Info) bool { return info.ID == id }) {
			continue // a deleted snapshot stays hidden until its sandbox can no longer be building on it
		}
		if err := c.dropManifest(ctx, id); err != nil {
			return err
		}
	}
	return c.dropBases(ctx, len(infos) > 0 || len(holds) > 0)
}

// dropBases removes old bases once the tenant has nothing else. Snapshots need a base's packs and never its manifest.
func (c *collection) dropBases(ctx context.Context, inUse bool) error {
	bases, err := c.list(ctx, manifestsFolder, baseOwner)
	for _, base := range bases {
		if err == nil && !inUse && c.now.Sub(base.Modified) > baseLifetime {
			err = c.dropManifest(ctx, base.Key)
		}
	}
	return err
}

func (c *collection) dropManifest(ctx context.Context, id string) error {
	if err := c.remove(ctx, manifestsFolder+id); err != nil {
		return err
	}
	c.infos.Delete(id)
	c.Snapshots++
	return c.remove(ctx, deletedFolder+id)
}

// holds reads the holds, and removes those that a dead sandbox left long ago.
func (c *collection) holds(ctx context.Context) ([]hold, error) {
	objects, err := c.list(ctx, holdsFolder, "")
	if err != nil {
		return nil, err
	}
	var holds []hold
	for _, object := range objects {
		h, found, err := readNote[hold](ctx, c.Shelf, holdsFolder+object.Key)
		if found && c.now.Sub(object.Modified) > holdGrace && !c.alive(h.Sandbox) {
			err = c.remove(ctx, holdsFolder+object.Key)
		} else if found {
			holds = append(holds, h)
		}
		if err != nil {
			return nil, err
		}
	}
	return holds, nil
}

func (c *collection) keepPauses(ctx context.Context, living func(string) bool, needed map[string]bool) error {
	objects, err := c.list(ctx, pausedFolder, "")
	if err != nil {
		return err
	}
	for _, object := range objects {
		var pause Paused
		if living(object.Key) {
			pause, _, err = c.Paused(ctx, object.Key)
		} else {
			err = c.remove(ctx, pausedFolder+object.Key)
		}
		if err != nil {
			return err
		}
		needed[pause.Snapshot] = true
	}
	return nil
}

// dropPacks relies on its order. No manifest goes while it reads. A pack in its first listing was
// announced by a hold before it was uploaded, and that hold is replaced only after a manifest lists the
// pack. A lineage that begins later checks that its manifest exists, so the last listing has that too.
func (c *collection) dropPacks(ctx context.Context) error {
	packs, err := c.list(ctx, packsFolder, "")
	if err != nil {
		return err
	}
	needed, writing, err := c.neededPacks(ctx)
	if err != nil {
		return err
	}
	for _, p := range packs {
		if prefix, _, _ := strings.Cut(p.Key, "-"); needed[p.Key] || writing[prefix+"-"] {
			continue
		}
		if err := c.remove(ctx, packsFolder+p.Key); err != nil {
			return err
		}
		c.Packs, c.Bytes = c.Packs+1, c.Bytes+p.Size
	}
	return nil
}

func (c *collection) neededPacks(ctx context.Context) (needed, writing map[string]bool, err error) {
	holds, err := c.holds(ctx)
	if err != nil {
		return nil, nil, err
	}
	needed, writing = map[string]bool{}, map[string]bool{}
	need := func(packs []string) {
		for _, name := range packs {
			needed[name] = true
		}
	}
	for _, h := range holds {
		need(h.Packs)
		writing[h.Writing] = true
	}
	manifests, err := c.list(ctx, manifestsFolder, "")
	if err != nil {
		return nil, nil, err
	}
	for _, manifest := range manifests {
		h, _, _, err := c.readManifest(ctx, manifest.Key)
		if fault.CodeOf(err) == fault.SnapshotDamaged {
			return nil, nil, fault.New(fault.SnapshotDamaged, "no data is collected while it is unknown what snapshot %s needs; restore its manifest or delete it", manifest.Key)
		} else if err != nil {
			return nil, nil, err
		}
		need(h.Packs)
	}
	return needed, writing, nil
}
