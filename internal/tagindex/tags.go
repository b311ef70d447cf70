package tagindex

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"slices"
	"strings"

	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

// tagsOf is the prefix of a template's tags, or with "" of all. A Variable's path cannot have a dot.
func (s Scope) tagsOf(name string) string {
	if name == "" {
		return s.prefix + "tags/"
	}
	return s.prefix + "tags/" + strings.ReplaceAll(name, ".", "~") + "/"
}

// tagPath has a hash of the tag, since the longest name and tag together would pass Nomad's limit of 128 characters.
func (s Scope) tagPath(name, tag string) string {
	sum := sha256.Sum256([]byte(tag))
	return s.tagsOf(name) + hex.EncodeToString(sum[:16])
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
