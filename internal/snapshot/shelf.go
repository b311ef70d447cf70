package snapshot

import (
	"cmp"
	"context"
	"net/url"
	"slices"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
)

// Get describes a snapshot, given its id or its name.
func (s *Shelf) Get(ctx context.Context, ref string) (Info, error) {
	id := ref
	if !ValidID(ref) {
		if CheckName(ref) != nil {
			return Info{}, errNotFound(ref)
		}
		var err error
		if id, _, err = readNote[string](ctx, s, namesFolder+escape(ref)); err != nil {
			return Info{}, err
		}
	}
	if !ValidID(id) || SandboxOf(id) == baseOwner {
		return Info{}, errNotFound(ref)
	}
	if _, deleted, err := readNote[time.Time](ctx, s, deletedFolder+id); err != nil || deleted {
		return Info{}, cmp.Or(err, errNotFound(ref))
	}
	h, _, _, err := s.readManifest(ctx, id)
	return h.Info, err
}

// List describes a sandbox's snapshots, or with "" all of the tenant's, oldest first. It passes over damaged ones.
func (s *Shelf) List(ctx context.Context, sandbox string) ([]Info, error) {
	start := cmp.Or(sandbox, "i") // which leaves out the bases
	if sandbox != "" && !ValidID(sandbox+"-00000000") {
		return nil, nil
	}
	manifests, err := s.list(ctx, manifestsFolder, start)
	if err != nil {
		return nil, err
	}
	deleted, err := s.deleted(ctx, start)
	if err != nil {
		return nil, err
	}
	var infos []Info
	for _, manifest := range manifests {
		if deleted[manifest.Key] {
			continue
		}
		switch info, err := s.info(ctx, manifest.Key); fault.CodeOf(err) {
		case "":
			infos = append(infos, info)
		case fault.SnapshotNotFound, fault.SnapshotDamaged:
		default:
			return nil, err
		}
	}
	slices.SortFunc(infos, func(a, b Info) int { return cmp.Or(a.Time.Compare(b.Time), cmp.Compare(a.ID, b.ID)) })
	return infos, nil
}

func (s *Shelf) info(ctx context.Context, id string) (Info, error) {
	if known, ok := s.infos.Load(id); ok {
		return known.(Info), nil
	}
	h, _, _, err := s.readManifest(ctx, id)
	if err == nil {
		s.infos.Store(id, h.Info)
	}
	return h.Info, err
}

func (s *Shelf) deleted(ctx context.Context, start string) (map[string]bool, error) {
	marks, err := s.list(ctx, deletedFolder, start)
	deleted := map[string]bool{}
	for _, mark := range marks {
		deleted[mark.Key] = true
	}
	return deleted, err
}

// Delete hides a snapshot at once, and leaves its data to Collect. Sandboxes that started from it are not affected.
func (s *Shelf) Delete(ctx context.Context, id string) error {
	if !ValidID(id) {
		return errNotFound(id)
	}
	return writeNote(ctx, s, deletedFolder+id, time.Now().UTC())
}

// SetName makes name lead to a kept snapshot. One that had the name before stays, under its id.
func (s *Shelf) SetName(ctx context.Context, name, id string) error {
	if err := CheckName(name); err != nil {
		return err
	}
	return writeNote(ctx, s, namesFolder+escape(name), id)
}

// Names maps each snapshot's id to its names. It may mention snapshots that are gone.
func (s *Shelf) Names(ctx context.Context) (map[string][]string, error) {
	objects, err := s.list(ctx, namesFolder, "")
	if err != nil {
		return nil, err
	}
	names := map[string][]string{}
	for _, object := range objects {
		id, found, err := readNote[string](ctx, s, namesFolder+object.Key)
		if err != nil {
			return nil, err
		}
		if name, err := url.QueryUnescape(object.Key); found && err == nil {
			names[id] = append(names[id], name)
		}
	}
	return names, nil
}

// Paused is a node's word that it has ended one generation of a sandbox at a snapshot.
// It is how the API learns of a pause that it did not ask for, or did not live to record.
type Paused struct {
	Generation int       `json:"generation"`
	Snapshot   string    `json:"snapshot"`
	Time       time.Time `json:"time"`
	Reason     string    `json:"reason"`
}

// MarkPaused stores a node's word. Call it only once the VM is gone for good.
func (s *Shelf) MarkPaused(ctx context.Context, sandbox string, p Paused) error {
	return writeNote(ctx, s, pausedFolder+escape(sandbox), p)
}

// Paused returns the sandbox's latest pause. One of an earlier generation is over.
func (s *Shelf) Paused(ctx context.Context, sandbox string) (p Paused, found bool, err error) {
	return readNote[Paused](ctx, s, pausedFolder+escape(sandbox))
}
