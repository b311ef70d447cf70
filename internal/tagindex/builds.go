package tagindex

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/hexid"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

// build is the part of a build's record that decides what a name leads to.
type build struct {
	Template string   `json:"template"`
	Tags     []string `json:"tags"`
	// Started keeps a record that was put back to waiting from giving the id other content.
	Started bool `json:"started,omitempty"`
	Stored  bool `json:"stored,omitempty"`
	// Digest is that of a shared build's manifest. A tenant's own is sealed under its key, together with its id.
	Digest string `json:"digest,omitempty"`
}

func (s Scope) buildPath(id string) string { return s.prefix + "builds/" + id }

func (s Scope) build(ctx context.Context, id string) (b build, index uint64, err error) {
	if index, err = s.read(ctx, s.buildPath(id), &b); err != nil {
		return build{}, 0, err
	}
	return b, index, nil
}

// AddBuild notes what a caller asked for. It comes before the record is written to the store.
func (s Scope) AddBuild(ctx context.Context, r snapshot.Record) error {
	if err := s.index.ready(ctx); err != nil {
		return err
	}
	return s.write(ctx, s.buildPath(r.ID), 0, build{Template: r.Template, Tags: r.Tags})
}

// CheckRecord fails unless a record from the store has the template and the tags that AddBuild was given.
func (s Scope) CheckRecord(ctx context.Context, r snapshot.Record) error {
	_, _, err := s.matching(ctx, r)
	return err
}

func (s Scope) matching(ctx context.Context, r snapshot.Record) (build, uint64, error) {
	if err := s.index.ready(ctx); err != nil {
		return build{}, 0, err
	}
	b, index, err := s.build(ctx, r.ID)
	switch {
	case err != nil:
	case index == 0:
		err = fault.New(fault.SnapshotDamaged, "the store has a record of build %s, and Nomad has none; build again or, "+
			"if Nomad was restored from a backup, run `yurt store adopt-templates`", r.ID)
	case b.Template != r.Template || !slices.Equal(b.Tags, r.Tags):
		err = fault.New(fault.SnapshotDamaged, "the record of build %s was changed in the store; find out who can write there, "+
			"and build again or restore the object from a backup", r.ID)
	}
	return b, index, err
}

// StartBuild is CheckRecord that succeeds only once for a build.
func (s Scope) StartBuild(ctx context.Context, r snapshot.Record) error {
	b, index, err := s.matching(ctx, r)
	if err != nil {
		return err
	} else if b.Started {
		return fault.New(fault.Conflict, "build %s has been started before; ask for a new one", r.ID)
	}
	b.Started = true
	return s.write(ctx, s.buildPath(r.ID), index, b)
}

// MarkStored lets sandboxes start from a build. digest is what the node that stored it reported.
func (s Scope) MarkStored(ctx context.Context, r snapshot.Record, digest string) error {
	b, index, err := s.matching(ctx, r)
	if err != nil {
		return err
	}
	if b.Stored = true; s.shared() {
		if b.Digest = digest; digest == "" {
			return fault.New(fault.Unsupported, "the node did not report the digest that a shared build needs; upgrade its plugin")
		}
	}
	return s.write(ctx, s.buildPath(r.ID), index, b)
}

// RemoveBuild succeeds if there is no such build.
func (s Scope) RemoveBuild(ctx context.Context, id string) error {
	return s.remove(ctx, s.buildPath(id))
}

// Expire removes the builds that have expired from the repository. inUse must have those that a tag leads to.
func (s Scope) Expire(ctx context.Context, repo *snapshot.Repository, now time.Time, inUse map[string]bool) error {
	variables, err := s.list(ctx, s.buildPath(""))
	for _, v := range variables {
		id := strings.TrimPrefix(v.Path, s.buildPath(""))
		if err != nil || inUse[id] || now.Sub(time.Unix(0, v.ModifyTime)) <= snapshot.KeepUnused {
			continue
		}
		var recorded bool
		if _, recorded, err = repo.Builds.Record(ctx, id); err == nil && !recorded {
			err = s.RemoveBuild(ctx, id)
		} else if fault.CodeOf(err) == fault.SnapshotDamaged {
			err = nil
		}
	}
	return err
}

// maxPlainName is the longest name that is spelled out in a Variable's path, which Nomad limits to 128 characters.
const maxPlainName = 63

// tagsOf is the prefix of a template's tags, or with "" of all. A Variable's path cannot have a dot.
func (s Scope) tagsOf(name string) string {
	if name == "" {
		return s.prefix + "tags/"
	}
	if len(name) > maxPlainName { // no other path starts so, since no name starts with a dot
		name = "." + hexid.Digest(name)[:32]
	}
	return s.prefix + "tags/" + strings.ReplaceAll(name, ".", "~") + "/"
}

// tagPath has a hash of the tag, since the longest name and tag together would pass Nomad's limit of 128 characters.
func (s Scope) tagPath(name, tag string) string {
	return s.tagsOf(name) + hexid.Digest(tag)[:32]
}

// SetTag makes a tag lead to a build. Of two calls at once, the later write counts.
func (s Scope) SetTag(ctx context.Context, tag snapshot.Tag) error {
	if err := s.index.ready(ctx); err != nil {
		return err
	}
	for path := s.tagPath(tag.Template, tag.Tag); ; {
		index, err := s.read(ctx, path, new(snapshot.Tag))
		if err == nil {
			err = s.write(ctx, path, index, tag)
		}
		if !errors.Is(err, errChanged) {
			return err
		}
	}
}

// RemoveTag succeeds if there is no such tag.
func (s Scope) RemoveTag(ctx context.Context, tag snapshot.Tag) error {
	return s.remove(ctx, s.tagPath(tag.Template, tag.Tag))
}

type listedTag struct {
	snapshot.Tag
	index uint64
}

// Tags lists those of a template, or with "" of all, by name and tag.
func (s Scope) Tags(ctx context.Context, name string) ([]snapshot.Tag, error) {
	if err := s.index.ready(ctx); err != nil {
		return nil, err
	}
	return s.tags(ctx, name)
}

// tags reads only the Variables that have changed since the last full listing.
func (s Scope) tags(ctx context.Context, name string) (tags []snapshot.Tag, _ error) {
	variables, err := s.list(ctx, s.tagsOf(name))
	if err != nil {
		return nil, err
	}
	last, _ := s.index.listed.Load(s)
	known, _ := last.(map[string]listedTag)
	current := map[string]listedTag{}
	for _, v := range variables {
		tag := known[v.Path]
		if tag.index != v.ModifyIndex {
			if tag.index, err = s.read(ctx, v.Path, &tag.Tag); err != nil {
				return nil, err
			}
		}
		if tag.index != 0 {
			current[v.Path], tags = tag, append(tags, tag.Tag)
		}
	}
	if name == "" {
		s.index.listed.Store(s, current)
	}
	slices.SortFunc(tags, func(a, b snapshot.Tag) int { return strings.Compare(a.Template+" "+a.Tag, b.Template+" "+b.Tag) })
	return tags, nil
}
