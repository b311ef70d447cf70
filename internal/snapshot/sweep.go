package snapshot

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/snapshot/bucket"
)

// baseLifetime is how long a template's base is offered to new sandboxes even if nothing uses its data.
const baseLifetime = 24 * time.Hour

// dropPacks removes the packs that no hold and no manifest needs. It must read in this order: packs, holds, manifests.
//
// A save writes a hold before it uploads a pack, and the hold covers the pack until a manifest lists it. So a pack in the
// first listing that is still needed shows up in a hold or, if the hold has gone since, in the later listing of manifests.
// A Lineage that writes its hold after the holds were read then checks that its manifest exists, so that manifest is
// listed too. Only the collector removes manifests, and none ever changes.
func (c *collection) dropPacks(ctx context.Context) error {
	packs, err := c.repo.objects.list(ctx, packsFolder, "")
	if err != nil {
		return err
	}
	holds, err := c.holds(ctx)
	if err != nil {
		return err
	}
	needed, writing := packSet{}, map[string]string{}
	for _, h := range holds {
		needed.add(h.Packs)
		writing[writerOf(h.Writing)] = h.Writing
	}
	manifests, err := c.repo.objects.list(ctx, manifestsFolder, "")
	if err != nil {
		return err
	}
	if err := c.addSnapshots(ctx, needed, manifests); err != nil {
		return err
	}
	if err := c.addBases(ctx, needed, manifests); err != nil {
		return err
	}
	for _, p := range packs {
		if from, active := writing[writerOf(p.Key)]; needed[p.Key] || active && p.Key >= from {
			continue
		}
		if err := c.repo.objects.remove(ctx, packsFolder+p.Key); err != nil {
			return err
		}
		c.Packs, c.Bytes = c.Packs+1, c.Bytes+p.Size
	}
	return nil
}

type packSet map[string]bool

func (s packSet) add(packs []string) {
	for _, name := range packs {
		s[name] = true
	}
}

func (c *collection) addSnapshots(ctx context.Context, needed packSet, manifests []bucket.Object) error {
	var adding sync.Mutex
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(transfers)
	for _, manifest := range manifests {
		if !ofSandbox(manifest.Key) && SandboxOf(manifest.Key) != buildOwner {
			continue
		}
		reads.Go(func() error {
			h, err := c.repo.Snapshots.readHeader(ctx, manifest.Key)
			if fault.CodeOf(err) == fault.SnapshotDamaged {
				return fault.New(fault.SnapshotDamaged, "no data is collected while it is unknown what snapshot %s needs; restore its manifest or delete it", manifest.Key)
			}
			adding.Lock()
			defer adding.Unlock()
			needed.add(h.Packs)
			return err
		})
	}
	return reads.Wait()
}

// addBases also removes the bases that are damaged, or old and unused. Snapshots need a base's packs and never its
// manifest. Those packs stay until the next collection, since a lineage may have loaded the base just now.
//
// A base counts as used only by the packs that it added itself. A build's base also lists the packs of its root disk, which
// others need long after the build has been removed.
func (c *collection) addBases(ctx context.Context, needed packSet, manifests []bucket.Object) error {
	bases, err := c.readBases(ctx, manifests)
	if err != nil {
		return err
	}
	addedBy := map[string]string{}
	for _, base := range bases {
		for _, name := range base.packs {
			addedBy[name] = base.Key
		}
	}
	var lingering []string
	for _, base := range bases {
		used := slices.ContainsFunc(base.packs, func(name string) bool { return needed[name] && addedBy[name] == base.Key })
		if used || c.now.Sub(base.Modified) <= baseLifetime {
			needed.add(base.packs)
			continue
		}
		if err := c.repo.objects.remove(ctx, manifestsFolder+base.Key); err != nil {
			return err
		}
		lingering = append(lingering, base.packs...)
	}
	needed.add(lingering)
	return nil
}

type storedBase struct {
	bucket.Object
	time  time.Time
	packs []string
}

// readBases returns them newest first, so each comes before those that it was laid over.
func (c *collection) readBases(ctx context.Context, manifests []bucket.Object) (bases []storedBase, _ error) {
	for _, base := range manifests {
		if SandboxOf(base.Key) != baseOwner {
			continue
		}
		h, err := c.repo.Snapshots.readHeader(ctx, base.Key)
		if fault.CodeOf(err) == fault.SnapshotDamaged {
			err = cmp.Or(c.repo.objects.remove(ctx, manifestsFolder+base.Key),
				fault.New(fault.SnapshotDamaged, "removed the damaged manifest %s, which the next snapshot of its template stores again", base.Key))
		}
		if err != nil {
			return nil, err
		}
		bases = append(bases, storedBase{base, h.Time, h.Packs})
	}
	slices.SortFunc(bases, func(a, b storedBase) int {
		return cmp.Or(b.time.Compare(a.time), cmp.Compare(len(b.packs), len(a.packs)))
	})
	return bases, nil
}
