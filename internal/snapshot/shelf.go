package snapshot

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
)

// maxKnownInfos bounds the descriptions that a shelf remembers.
const maxKnownInfos = 200_000

// Get describes a snapshot, given its id. Package tagindex resolves names.
func (s *Shelf) Get(ctx context.Context, id string) (Info, error) {
	if !ofSandbox(id) {
		return Info{}, errNotFound(id)
	}
	// A mark counts by being there, even if it is damaged.
	_, deleted, err := readNote[time.Time](ctx, s, deletedFolder+id)
	if deleted || fault.CodeOf(err) == fault.SnapshotDamaged {
		return Info{}, errNotFound(id)
	} else if err != nil {
		return Info{}, err
	}
	h, err := s.readHeader(ctx, id)
	if h.Kind == Step {
		return Info{}, errNotFound(id)
	}
	return h.Info, err
}

// List describes a sandbox's snapshots, or with "" all of the tenant's, oldest first. It passes over damaged ones, and builds' steps.
func (s *Shelf) List(ctx context.Context, sandbox string) ([]Info, error) {
	if sandbox != "" && !ValidSandbox(sandbox) {
		return nil, nil
	}
	marked, stored, err := s.manifests(ctx, sandbox)
	if err != nil {
		return nil, err
	}
	infos, err := s.describe(ctx, stored, marked)
	return slices.DeleteFunc(infos, func(info Info) bool { return info.Kind == Step }), err
}

// manifests lists the marks of deletion first, because the collector removes them last.
func (s *Shelf) manifests(ctx context.Context, sandbox string) (marked, stored map[string]bool, err error) {
	if marked, err = s.keysIn(ctx, deletedFolder, sandbox); err == nil {
		stored, err = s.keysIn(ctx, manifestsFolder, sandbox)
	}
	return marked, stored, err
}

func (s *Shelf) describe(ctx context.Context, ids, except map[string]bool) ([]Info, error) {
	var infos []Info
	for _, id := range slices.Sorted(maps.Keys(ids)) {
		if except[id] || !ofSandbox(id) {
			continue
		}
		switch info, err := s.info(ctx, id); fault.CodeOf(err) {
		case "":
			infos = append(infos, info)
		case fault.SnapshotNotFound, fault.SnapshotDamaged:
		default:
			return nil, err
		}
	}
	slices.SortStableFunc(infos, func(a, b Info) int { return a.Time.Compare(b.Time) })
	return infos, nil
}

func (s *Shelf) info(ctx context.Context, id string) (Info, error) {
	s.mu.Lock()
	info, known := s.infos[id]
	s.mu.Unlock()
	if known {
		return info, nil
	}
	h, err := s.readHeader(ctx, id)
	if err != nil {
		return Info{}, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.infos == nil || len(s.infos) >= maxKnownInfos {
		s.infos = map[string]Info{}
	}
	s.infos[id] = h.Info
	return h.Info, nil
}

// Delete hides a snapshot at once, and leaves its data to Collect. Sandboxes that started from it are not affected.
func (s *Shelf) Delete(ctx context.Context, id string) error {
	if !ofSandbox(id) {
		return errNotFound(id)
	}
	return writeNote(ctx, s, deletedFolder+id, time.Now().UTC())
}
