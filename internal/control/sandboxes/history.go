package sandboxes

import (
	"context"
	"slices"
	"time"

	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/control/snapshots"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
)

// History is the tree of a sandbox's snapshots. It branches where the sandbox was rewound.
type History struct {
	// Snapshots are oldest first, so each comes after its parent. Parent is the nearest ancestor
	// that is still among them, and is empty for a root.
	Snapshots []snapshots.Snapshot
	// Head is the one that the sandbox's present grows from, or empty.
	Head string
	// Origin is the snapshot that the sandbox was forked or created from. It may be gone.
	Origin string
}

// History returns the snapshots of a running or paused sandbox.
func (s *Service) History(ctx context.Context, c auth.Caller, id string) (History, error) {
	r, err := s.Tracker.Lookup(ctx, c, id)
	if err == nil && r.Pool != "" {
		r, err = s.Records.Reload(ctx, c.Tenant, id)
	}
	if err != nil {
		return History{}, err
	}
	r, live, err := s.Tracker.Describe(ctx, r)
	if err != nil {
		return History{}, err
	}
	all, err := s.Snapshots.OfSandbox(ctx, c, id)
	if err != nil {
		return History{}, err
	}
	return newHistory(r, all, describe(r, live).Head, time.Now()), nil
}

func newHistory(r lifecycle.Record, all []snapshots.Snapshot, head string, now time.Time) History {
	present := map[string]bool{}
	for _, s := range all {
		present[s.ID] = true
	}
	// mend replaces a link, made at a time, to a snapshot that is gone.
	mend := func(id string, earlier []snapshots.Snapshot, at time.Time) string {
		switch {
		case present[id]:
			return id
		case id == "" || id == r.Origin:
			return ""
		}
		return ancestor(earlier, r.Rewinds, at)
	}
	for i := range all {
		all[i].Parent = mend(all[i].Parent, all[:i], all[i].Time)
	}
	return History{Snapshots: all, Head: mend(head, all, now), Origin: r.Origin}
}

// ancestor returns the newest snapshot that a sandbox's state at some time grew from. Between two
// rewinds each snapshot grows from the one before, and the first from the rewind's target.
func ancestor(all []snapshots.Snapshot, rewinds []lifecycle.Jump, at time.Time) string {
	for _, s := range slices.Backward(all) {
		for _, rewind := range slices.Backward(rewinds) {
			if rewind.At.Before(at) && !rewind.At.Before(s.Time) {
				at = rewind.To
			}
		}
		if !s.Time.After(at) {
			return s.ID
		}
	}
	return ""
}
