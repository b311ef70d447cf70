package service

import (
	"context"
	"slices"
	"time"

	"github.com/yurt-sandbox/yurt/internal/catalog"
)

// History is the tree of a sandbox's snapshots. It branches where the sandbox was rewound.
type History struct {
	// Snapshots are oldest first, so each comes after its parent. Parent is the nearest ancestor
	// that is still among them, and is empty for a root.
	Snapshots []Snapshot
	// Head is the one that the sandbox's present grows from, or empty.
	Head string
	// Origin is the snapshot that the sandbox was forked or created from. It may be gone.
	Origin string
}

// History returns the snapshots of a running or paused sandbox.
func (s *Service) History(ctx context.Context, c Caller, id string) (History, error) {
	r, err := s.record(ctx, c, id)
	if err == nil && r.Pool != "" {
		r, err = s.catalog.Reload(ctx, c.Tenant, id)
	}
	if err != nil {
		return History{}, err
	}
	r, live, err := s.catalog.Describe(ctx, r)
	if err != nil {
		return History{}, err
	}
	snapshots, err := s.snapshots(ctx, c, id)
	if err != nil {
		return History{}, err
	}
	return newHistory(r, snapshots, describe(r, live).Head, time.Now()), nil
}

func newHistory(r catalog.Record, snapshots []Snapshot, head string, now time.Time) History {
	present := map[string]bool{}
	for _, s := range snapshots {
		present[s.ID] = true
	}
	// mend replaces a link, made at a time, to a snapshot that is gone.
	mend := func(id string, earlier []Snapshot, at time.Time) string {
		switch {
		case present[id]:
			return id
		case id == "" || id == r.Origin:
			return ""
		}
		return ancestor(earlier, r.Rewinds, at)
	}
	for i := range snapshots {
		snapshots[i].Parent = mend(snapshots[i].Parent, snapshots[:i], snapshots[i].Time)
	}
	return History{Snapshots: snapshots, Head: mend(head, snapshots, now), Origin: r.Origin}
}

// ancestor returns the newest snapshot that a sandbox's state at some time grew from. Between two
// rewinds each snapshot grows from the one before, and the first from the rewind's target.
func ancestor(snapshots []Snapshot, rewinds []catalog.Rewind, at time.Time) string {
	for _, s := range slices.Backward(snapshots) {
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
