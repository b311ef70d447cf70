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

// Get describes a snapshot, given its id or its name.
func (s *Shelf) Get(ctx context.Context, ref string) (Info, error) {
	id := ref
	if CheckName(ref) == nil {
		named, err := s.lookUp(ctx, ref)
		if err != nil {
			return Info{}, err
		}
		id = named.id
	}
	if !ofSandbox(id) {
		return Info{}, errNotFound(ref)
	}
	// A mark counts by being there, even if it is damaged.
	_, deleted, err := readNote[time.Time](ctx, s, deletedFolder+id)
	if deleted || fault.CodeOf(err) == fault.SnapshotDamaged {
		return Info{}, errNotFound(ref)
	} else if err != nil {
		return Info{}, err
	}
	h, err := s.readHeader(ctx, id)
	if h.Kind == Step {
		return Info{}, errNotFound(ref)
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

// Paused is a node's word that it has ended one generation of a sandbox at a snapshot.
// It is how the API learns of a pause that it did not ask for, or did not live to record.
type Paused struct {
	Generation int       `json:"generation"`
	Snapshot   string    `json:"snapshot"`
	Time       time.Time `json:"time"`
	Reason     string    `json:"reason"`
	// Deadline is when the sandbox would have timed out.
	Deadline time.Time `json:"deadline,omitzero"`
	// Stopped is when Nomad stopped its task, if that is what began the pause.
	Stopped time.Time `json:"stopped,omitzero"`
	// Lost is set if the VM died with its node. Nothing that it did in that long before Time is in the snapshot.
	Lost time.Duration `json:"lost,omitempty"`
}

// Died says where a sandbox stands whose VM, which had started at began, went down with its node.
func Died(generation int, snapshot string, taken, began time.Time) Paused {
	return Paused{
		Generation: generation, Snapshot: snapshot, Time: time.Now().UTC(), Reason: "its node went down",
		Lost: max(min(time.Since(taken), time.Since(began)), time.Millisecond),
	}
}

// MarkPaused stores a node's word. Call it only once the VM is gone for good, and before its Lineage is closed.
func (s *Shelf) MarkPaused(ctx context.Context, sandbox string, p Paused) error {
	return writeNote(ctx, s, pausedFolder+escape(sandbox), p)
}

// Paused returns the sandbox's latest pause. One of an earlier generation is over.
func (s *Shelf) Paused(ctx context.Context, sandbox string) (p Paused, found bool, err error) {
	return readNote[Paused](ctx, s, pausedFolder+escape(sandbox))
}
