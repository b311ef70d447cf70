package snapshot

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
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

// The store has copies of names, from which package tagindex is filled again after a restore of Nomad.
// A copy is never overwritten. Each SetName adds an object, NAME@SERIAL@ID, and the highest serial counts.
// A bucket has no check-and-set, so this is what lets the collector remove a dangling name while another takes it.

var (
	nameToKey = strings.NewReplacer("/", "~", ":", "=")
	keyToName = strings.NewReplacer("~", "/", "=", ":")
)

type naming struct {
	key, name, id string
	serial        int
}

// namings returns the history of a name, or with "" of each, oldest first.
func (s *Snapshots) namings(ctx context.Context, name string) (map[string][]naming, error) {
	if name != "" {
		name = nameToKey.Replace(name) + "@"
	}
	objects, err := s.objects.list(ctx, namesFolder, name)
	histories := map[string][]naming{}
	for _, object := range objects {
		if parts := strings.Split(object.Key, "@"); len(parts) == 3 {
			n := naming{key: object.Key, name: keyToName.Replace(parts[0]), id: parts[2]}
			n.serial, _ = strconv.Atoi(parts[1])
			histories[n.name] = append(histories[n.name], n)
		}
	}
	for _, history := range histories {
		slices.SortFunc(history, func(a, b naming) int { return cmp.Or(cmp.Compare(a.serial, b.serial), cmp.Compare(a.id, b.id)) })
	}
	return histories, err
}

// lookUp returns the zero value for a name that leads nowhere.
func (s *Snapshots) lookUp(ctx context.Context, name string) (naming, error) {
	histories, err := s.namings(ctx, name)
	if history := histories[name]; len(history) > 0 {
		return history[len(history)-1], err
	}
	return naming{}, err
}

// SetName stores the copy of a name that leads to a kept snapshot. One that had the name before stays, under its id.
func (s *Snapshots) SetName(ctx context.Context, name, id string) error {
	if err := CheckName(name); err != nil {
		return err
	}
	if !ofSandbox(id) {
		return NotFound(id)
	}
	last, err := s.lookUp(ctx, name)
	if err != nil {
		return err
	}
	return s.objects.mark(ctx, fmt.Sprintf("%s%s@%d@%s", namesFolder, nameToKey.Replace(name), last.serial+1, id))
}

// Names maps each snapshot's id to its names, in order. It may mention snapshots that are gone.
func (s *Snapshots) Names(ctx context.Context) (map[string][]string, error) {
	histories, err := s.namings(ctx, "")
	if err != nil {
		return nil, err
	}
	names := map[string][]string{}
	for name, history := range histories {
		id := history[len(history)-1].id
		names[id] = append(names[id], name)
		slices.Sort(names[id])
	}
	return names, nil
}

// dropNames removes each name's earlier objects before its last, so that an old meaning never comes back.
func (c *collection) dropNames(ctx context.Context) error {
	// A snapshot exists before its name does, so the later listing has all that the earlier one names.
	histories, err := c.repo.Snapshots.namings(ctx, "")
	if err != nil || len(histories) == 0 {
		return err
	}
	stored, err := c.repo.objects.keysIn(ctx, manifestsFolder, "")
	if err != nil {
		return err
	}
	for _, history := range sorted.Map(histories) {
		if last := len(history) - 1; stored[history[last].id] {
			history = history[:last]
		}
		for _, n := range history {
			if err := c.repo.objects.remove(ctx, namesFolder+n.key); err != nil {
				return err
			}
		}
	}
	return nil
}
