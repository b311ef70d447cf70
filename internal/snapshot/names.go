package snapshot

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/yurt-sandbox/yurt/internal/sorted"
)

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
