package tagindex

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

// Change is one way in which the store's templates differ from the index.
type Change struct {
	// Text says what Apply does.
	Text  string
	Apply func(context.Context) error
}

// AdoptOnce fills the index from a store that belongs to the installation, unless that was ever done. This is the only
// time that the API takes the store's word. The mark of it is in Nomad, so nothing in the store can bring it about again.
func (x *Index) AdoptOnce(ctx context.Context, store *snapshot.Store, log *slog.Logger) error {
	if done, err := x.isAdopted(ctx); done || err != nil {
		return err
	}
	tenants, err := store.Tenants(ctx)
	if err != nil {
		return err
	}
	for _, tenant := range tenants {
		if err := x.Of(tenant, false).adopt(ctx, store.Repository(tenant)); refused(err) {
			log.Warn("the store has templates of a tenant that the API does not serve; once it does, run `yurt store adopt-templates`", "tenant", tenant)
		} else if err != nil {
			return err
		}
	}
	shared := x.Of("", true)
	if err := shared.adopt(ctx, store.Shared()); err != nil {
		return err
	}
	if err := shared.write(ctx, adoptedPath, 0, struct{}{}); err != nil && !errors.Is(err, errChanged) {
		return err
	}
	x.adopted.Store(true)
	return nil
}

func (s Scope) adopt(ctx context.Context, repo *snapshot.Repository) error {
	changes, err := s.Changes(ctx, repo)
	if err != nil {
		return err
	}
	for _, change := range changes {
		// Another replica may have finished, and callers may have changed tags since.
		if done, err := s.index.isAdopted(ctx); done || err != nil {
			return err
		}
		if err := change.Apply(ctx); err != nil && !errors.Is(err, errChanged) {
			return err
		}
	}
	return nil
}

// Changes returns what makes the scope agree with a repository, as after a restore of Nomad. They never give a stored build other content.
// A tenant's scope also gives those for the names of its snapshots.
func (s Scope) Changes(ctx context.Context, repo *snapshot.Repository) ([]Change, error) {
	changes, err := s.templateChanges(ctx, repo)
	if err != nil || s.shared() {
		return changes, err
	}
	ofNames, err := s.index.NamesOf(s.namespace).changes(ctx, repo)
	return append(changes, ofNames...), err
}

func (s Scope) templateChanges(ctx context.Context, repo *snapshot.Repository) (changes []Change, _ error) {
	records, err := repo.Builds.Records(ctx)
	if err != nil {
		return nil, err
	}
	copies, err := repo.Builds.Tags(ctx)
	if err != nil || len(records)+len(copies) == 0 { // an empty repository may be a missing mount, so it removes no tag
		return nil, err
	}
	for _, r := range records {
		change, err := s.adoptBuild(ctx, repo, r)
		if err != nil {
			return nil, err
		} else if change.Apply != nil {
			changes = append(changes, change)
		}
	}
	ofTags, err := s.tagChanges(ctx, copies, func(tag snapshot.Tag) string { return tag.Template + ":" + tag.Tag })
	return append(changes, ofTags...), err
}

func (s Scope) tagChanges(ctx context.Context, copies []snapshot.Tag, label func(snapshot.Tag) string) (changes []Change, _ error) {
	for _, tag := range copies {
		var now snapshot.Tag
		path := s.tagPath(tag.Template, tag.Tag)
		index, err := s.read(ctx, path, &now)
		if err != nil {
			return nil, err
		} else if now.Build == tag.Build {
			continue
		}
		text := label(tag) + " leads to " + tag.Build
		if index != 0 {
			text += ", in place of " + now.Build
		}
		changes = append(changes, Change{text, func(ctx context.Context) error { return s.write(ctx, path, index, tag) }})
	}
	tags, err := s.tags(ctx, "")
	for _, tag := range tags {
		if !slices.ContainsFunc(copies, func(c snapshot.Tag) bool { return c.Template == tag.Template && c.Tag == tag.Tag }) {
			changes = append(changes, Change{label(tag) + " is removed", func(ctx context.Context) error { return s.RemoveTag(ctx, tag) }})
		}
	}
	return changes, err
}

// adoptBuild returns no change for a build that the index has as it is, or of which nothing can be started.
func (s Scope) adoptBuild(ctx context.Context, repo *snapshot.Repository, r snapshot.Record) (Change, error) {
	b, index, err := s.build(ctx, r.ID)
	if err != nil || b.Stored || snapshot.IsImageBuild(r.ID) {
		return Change{}, err
	}
	if index == 0 {
		b = build{Template: r.Template, Tags: r.Tags, Started: r.Status != snapshot.Waiting}
	}
	switch digest, err := repo.Builds.Digest(ctx, r.ID); fault.CodeOf(err) {
	case "":
		if b.Started, b.Stored = true, true; s.shared() {
			b.Digest = digest
		}
	case fault.SnapshotNotFound, fault.SnapshotDamaged:
		if index != 0 || b.Started {
			return Change{}, nil
		}
	default:
		return Change{}, err
	}
	text := fmt.Sprintf("%s is a build of %s", r.ID, b.Template)
	return Change{text, func(ctx context.Context) error { return s.write(ctx, s.buildPath(r.ID), index, b) }}, nil
}
