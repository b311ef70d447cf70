package snapshot

import (
	"context"
	"maps"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/yurt-sandbox/yurt/internal/lifecycle"
)

const issuedFolder = "issued/"

// Markers are the small objects in which nodes and the API note what became of each sandbox: that it was sent to a node,
// that it paused, why its last VM ended, and that it ended for good. They outlast a restore of Nomad's state.
type Markers struct {
	objects *objects

	mu      sync.Mutex
	endings map[string]sealedNote[Ending] // by sandbox, as of the last listing; still sealed, so that a revocation closes them
}

// MarkPaused stores the pause marker, which names the snapshot that the sandbox resumes from.
// Call it only once the VM is gone for good, and before its Lineage is closed.
func (ms *Markers) MarkPaused(ctx context.Context, sandbox string, p lifecycle.Pause) error {
	return writeNote(ctx, ms.objects, pausedFolder+escape(sandbox), p)
}

// Paused returns the sandbox's latest pause. One of an earlier generation is over.
func (ms *Markers) Paused(ctx context.Context, sandbox string) (p lifecycle.Pause, found bool, err error) {
	return readNote[lifecycle.Pause](ctx, ms.objects, pausedFolder+escape(sandbox))
}

// MarkIssued notes which generation of a sandbox is about to start, and on which node. Call it before the node is asked.
func (ms *Markers) MarkIssued(ctx context.Context, sandbox string, issue lifecycle.Issue) error {
	return writeNote(ctx, ms.objects, issuedFolder+escape(sandbox), issue)
}

// Trail reads a sandbox's notes, side by side. A note that is missing or damaged is left out. AddSnapshots completes the trail.
func (ms *Markers) Trail(ctx context.Context, sandbox string) (t lifecycle.Trail, _ error) {
	var reads errgroup.Group
	reads.Go(func() (err error) {
		t.Pause, _, err = ms.Paused(ctx, sandbox)
		return unlessDamaged(err)
	})
	reads.Go(func() (err error) {
		t.Issue, _, err = readNote[lifecycle.Issue](ctx, ms.objects, issuedFolder+escape(sandbox))
		return unlessDamaged(err)
	})
	reads.Go(func() error {
		e, _, err := ms.Ended(ctx, sandbox)
		if e.Sandbox != "" {
			t.Ending = new(e.Ending())
		}
		return unlessDamaged(err)
	})
	err := reads.Wait()
	return t, err
}

// AddSnapshots puts into a trail the newest of its sandbox's snapshots.
func AddSnapshots(t *lifecycle.Trail, oldestFirst []Info) {
	for _, info := range oldestFirst {
		if info.Generation >= t.Newest.Generation {
			t.Newest = lifecycle.Saved{ID: info.ID, Generation: info.Generation, Time: info.Time}
		}
	}
}

// Ending returns the part of the note that a record has.
func (e Ending) Ending() lifecycle.Ending {
	return lifecycle.Ending{At: e.Time, Code: e.Code, Reason: e.Reason, KeptUntil: e.KeptUntil}
}

// forgetProgress removes the notes of a sandbox that has ended. The pause marker goes last,
// since the collector finds such sandboxes by listing those markers.
func (ms *Markers) forgetProgress(ctx context.Context, sandbox string) error {
	if err := ms.objects.remove(ctx, issuedFolder+sandbox); err != nil {
		return err
	}
	return ms.objects.remove(ctx, pausedFolder+sandbox)
}

// Sandboxes lists, in order, those that have a snapshot or the mark of a pause, and no ending.
func (r *Repository) Sandboxes(ctx context.Context) ([]string, error) {
	contents, err := r.Contents(ctx)
	if err != nil {
		return nil, err
	}
	paused, err := r.objects.keysIn(ctx, pausedFolder, "")
	if err != nil {
		return nil, err
	}
	maps.Copy(contents.Sandboxes, paused)
	ended, err := r.objects.keysIn(ctx, endedFolder, "")
	maps.DeleteFunc(contents.Sandboxes, func(id string, _ bool) bool { return ended[id] })
	return slices.Sorted(maps.Keys(contents.Sandboxes)), err
}
