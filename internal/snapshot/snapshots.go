package snapshot

import (
	"context"
	"slices"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/sorted"
)

// maxKnownInfos bounds the descriptions that a repository remembers.
const maxKnownInfos = 200_000

// Snapshots lists, names and deletes a tenant's snapshots. It needs no key, and can open none of them.
type Snapshots struct {
	objects *objects
	infos   *lru.Cache[string, Info] // by id; a snapshot never changes
}

// Get describes a snapshot, given its id. Package tagindex resolves names.
func (s *Snapshots) Get(ctx context.Context, id string) (Info, error) {
	if !ofSandbox(id) {
		return Info{}, NotFound(id)
	}
	// A mark counts by being there, even if it is damaged.
	_, deleted, err := readNote[time.Time](ctx, s.objects, deletedFolder+id)
	if deleted || fault.CodeOf(err) == fault.SnapshotDamaged {
		return Info{}, NotFound(id)
	} else if err != nil {
		return Info{}, err
	}
	h, err := s.readHeader(ctx, id)
	if h.Kind == Step {
		return Info{}, NotFound(id)
	}
	return h.Info, err
}

// List describes a sandbox's snapshots, or with "" all of the tenant's, oldest first. It passes over damaged ones, and builds' steps.
func (s *Snapshots) List(ctx context.Context, sandbox string) ([]Info, error) {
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

// manifests lists the marks of deletion, and then the manifests. The collector removes a manifest before its mark,
// so in the other order a deleted snapshot could be listed without its mark, and show again.
func (s *Snapshots) manifests(ctx context.Context, sandbox string) (marked, stored map[string]bool, err error) {
	if marked, err = s.objects.keysIn(ctx, deletedFolder, sandbox); err == nil {
		stored, err = s.objects.keysIn(ctx, manifestsFolder, sandbox)
	}
	return marked, stored, err
}

func (s *Snapshots) describe(ctx context.Context, ids, except map[string]bool) ([]Info, error) {
	var infos []Info
	for id := range sorted.Map(ids) {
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

func (s *Snapshots) info(ctx context.Context, id string) (Info, error) {
	if info, known := s.infos.Get(id); known {
		return info, nil
	}
	h, err := s.readHeader(ctx, id)
	if err == nil {
		s.infos.Add(id, h.Info)
	}
	return h.Info, err
}

// Delete hides a snapshot at once, and leaves its data to Collect. Sandboxes that started from it are not affected.
func (s *Snapshots) Delete(ctx context.Context, id string) error {
	if !ofSandbox(id) {
		return NotFound(id)
	}
	return s.objects.mark(ctx, deletedFolder+id)
}

// MarkAskedFor makes an automatic snapshot count as a manual one. A paused sandbox answers
// a request for a snapshot with that of its pause, which must then outlive it like any other answer.
func (s *Snapshots) MarkAskedFor(ctx context.Context, id string) error {
	if !ofSandbox(id) {
		return NotFound(id)
	}
	return s.objects.mark(ctx, askedFolder+id)
}

// DeleteUnkept deletes all the snapshots of a sandbox that are not kept, and counts them.
func (s *Snapshots) DeleteUnkept(ctx context.Context, sandbox string) (count int, _ error) {
	if !ValidSandbox(sandbox) {
		return 0, fault.New(fault.Invalid, "%.64q is not a sandbox's id", sandbox)
	}
	infos, err := s.List(ctx, sandbox)
	for _, info := range infos {
		if err == nil && !info.Kept {
			err, count = s.Delete(ctx, info.ID), count+1
		}
	}
	return count, err
}
