package tagindex

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

const namesPrefix = "yurt/snapshot-names/"

// Names is the names of one tenant's snapshots. Each is kept as a tag of no template, which leads to a snapshot in place of a build.
type Names struct{ scope Scope }

func (x *Index) NamesOf(tenant string) Names { return Names{Scope{x, tenant, namesPrefix}} }

// Set makes name lead to a snapshot. One that had the name before loses it.
func (n Names) Set(ctx context.Context, name, id string) error {
	return n.scope.SetTag(ctx, snapshot.Tag{Tag: name, Build: id, Time: time.Now().UTC()})
}

// Resolve returns the id that a name leads to. It returns any other text as it is, and does not ask Nomad about an id.
func (n Names) Resolve(ctx context.Context, ref string) (string, error) {
	if snapshot.CheckName(ref) != nil {
		return ref, nil //nolint:nilerr // The store says whether there is such an id.
	}
	if err := n.scope.index.ready(ctx); err != nil {
		return "", err
	}
	var tag snapshot.Tag
	index, err := n.scope.read(ctx, n.scope.tagPath("", ref), &tag)
	if err == nil && index == 0 {
		err = snapshot.NotFound(ref)
	}
	return tag.Build, err
}

// ByID maps each snapshot's id to its names, in order. It may mention snapshots that are gone.
func (n Names) ByID(ctx context.Context) (map[string][]string, error) {
	tags, err := n.scope.Tags(ctx, "")
	names := map[string][]string{}
	for _, tag := range tags {
		names[tag.Build] = append(names[tag.Build], tag.Tag)
	}
	return names, err
}

// Forget removes the names of a deleted snapshot, except one that another snapshot has taken meanwhile.
func (n Names) Forget(ctx context.Context, id string) error {
	names, err := n.ByID(ctx)
	if err != nil {
		return err
	}
	for _, name := range names[id] {
		var tag snapshot.Tag
		path := n.scope.tagPath("", name)
		index, err := n.scope.read(ctx, path, &tag)
		if err == nil && tag.Build == id {
			_, err = n.scope.index.nomad.Variables().CheckedDelete(path, index, n.scope.writing(ctx))
			err = n.scope.failure(err, path)
		}
		if err != nil && !errors.Is(err, errChanged) {
			return err
		}
	}
	return nil
}

// changes returns what makes the names agree with the store's copies.
func (n Names) changes(ctx context.Context, repo *snapshot.Repository) ([]Change, error) {
	byID, err := repo.Snapshots.Names(ctx)
	var copies []snapshot.Tag
	for id, names := range byID {
		for _, name := range names {
			copies = append(copies, snapshot.Tag{Tag: name, Build: id})
		}
	}
	if err != nil || len(copies) == 0 { // an empty repository may be a missing mount, so it removes no name
		return nil, err
	}
	slices.SortFunc(copies, func(a, b snapshot.Tag) int { return strings.Compare(a.Tag, b.Tag) })
	return n.scope.tagChanges(ctx, copies, func(tag snapshot.Tag) string { return "the name " + tag.Tag })
}
