package snapshot

import (
	"context"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"
)

const issuedFolder = "issued/"

// Issue is the last generation that the API gave a sandbox, and the node that it asked to start that.
// The sandbox's record has the same, but that can be set back by a restore of Nomad's state.
type Issue struct {
	Generation int    `json:"generation"`
	NodeID     string `json:"node_id"`
}

// MarkIssued stores an issue. Call it before the node is asked.
func (s *Shelf) MarkIssued(ctx context.Context, sandbox string, issue Issue) error {
	return writeNote(ctx, s, issuedFolder+escape(sandbox), issue)
}

// Progress is how far a sandbox has come, going by the store's notes. A note that is missing or damaged is zero.
type Progress struct {
	Pause  Paused
	Issue  Issue
	Ending Ending
}

// Progress reads a sandbox's notes, side by side.
func (s *Shelf) Progress(ctx context.Context, sandbox string) (p Progress, _ error) {
	var reads errgroup.Group
	reads.Go(func() (err error) {
		p.Pause, _, err = s.Paused(ctx, sandbox)
		return unlessDamaged(err)
	})
	reads.Go(func() (err error) {
		p.Issue, _, err = readNote[Issue](ctx, s, issuedFolder+escape(sandbox))
		return unlessDamaged(err)
	})
	reads.Go(func() (err error) {
		p.Ending, _, err = s.Ended(ctx, sandbox)
		return unlessDamaged(err)
	})
	err := reads.Wait()
	return p, err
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
