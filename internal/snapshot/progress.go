package snapshot

import (
	"context"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/yurt-sandbox/yurt/internal/lifecycle"
)

const issuedFolder = "issued/"

// MarkIssued stores an issue. Call it before the node is asked.
func (s *Shelf) MarkIssued(ctx context.Context, sandbox string, issue lifecycle.Issue) error {
	return writeNote(ctx, s, issuedFolder+escape(sandbox), issue)
}

// Trail reads a sandbox's notes, side by side. A note that is missing or damaged is left out. AddSnapshots completes the trail.
func (s *Shelf) Trail(ctx context.Context, sandbox string) (t lifecycle.Trail, _ error) {
	var reads errgroup.Group
	reads.Go(func() (err error) {
		t.Pause, _, err = s.Paused(ctx, sandbox)
		return unlessDamaged(err)
	})
	reads.Go(func() (err error) {
		t.Issue, _, err = readNote[lifecycle.Issue](ctx, s, issuedFolder+escape(sandbox))
		return unlessDamaged(err)
	})
	reads.Go(func() error {
		e, _, err := s.Ended(ctx, sandbox)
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

// forgetProgress removes the notes of a sandbox that has ended. The pause goes last, since that is how the collector finds them.
func (s *Shelf) forgetProgress(ctx context.Context, sandbox string) error {
	if err := s.remove(ctx, issuedFolder+sandbox); err != nil {
		return err
	}
	return s.remove(ctx, pausedFolder+sandbox)
}

// Sandboxes lists, in order, those that have a snapshot or the mark of a pause, and no ending.
func (s *Shelf) Sandboxes(ctx context.Context) ([]string, error) {
	contents, err := s.Contents(ctx)
	if err != nil {
		return nil, err
	}
	paused, err := s.keysIn(ctx, pausedFolder, "")
	if err != nil {
		return nil, err
	}
	maps.Copy(contents.Sandboxes, paused)
	ended, err := s.keysIn(ctx, endedFolder, "")
	maps.DeleteFunc(contents.Sandboxes, func(id string, _ bool) bool { return ended[id] })
	return slices.Sorted(maps.Keys(contents.Sandboxes)), err
}
