package snapshot

import (
	"context"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
)

// DefaultTag is the tag of a reference that gives none.
const DefaultTag = "latest"

var (
	templateForm = regexp.MustCompile(`^[a-z0-9][a-z0-9._-]{0,62}$`)
	tagForm      = regexp.MustCompile(`^[a-z0-9_][a-z0-9._-]{0,62}$`)
)

// Tag leads from a template's name to one of its builds.
type Tag struct {
	Template string    `json:"template"`
	Tag      string    `json:"tag"`
	Build    string    `json:"build"`
	Time     time.Time `json:"time"`
}

// ParseReference splits NAME[:TAG]. The tag is empty if the text gives none.
func ParseReference(text string) (name, tag string, err error) {
	name, tag, tagged := strings.Cut(text, ":")
	if !templateForm.MatchString(name) || IsBuild(name) || ofSandbox(name) {
		return "", "", fault.New(fault.Invalid, "%.100q cannot name a template; use up to 63 lower-case letters, digits and . _ -, and not the form of an id", name)
	}
	if tagged {
		err = CheckTag(tag)
	}
	return name, tag, err
}

// CheckTag says why text cannot be a tag.
func CheckTag(text string) error {
	if !tagForm.MatchString(text) {
		return fault.New(fault.Invalid, "%.100q cannot be a tag; use up to 63 lower-case letters, digits and . _ -", text)
	}
	return nil
}

func tagKey(name, tag string) string { return tagsFolder + escape(name) + "@" + escape(tag) }

// SetTag makes a tag lead to a build. Of two calls at once, the later write counts.
func (s *Shelf) SetTag(ctx context.Context, name, tag, build string) error {
	if _, _, err := ParseReference(name + ":" + tag); err != nil {
		return err
	}
	if err := s.UseBuild(ctx, build); err != nil {
		return err
	}
	return writeNote(ctx, s, tagKey(name, tag), Tag{Template: name, Tag: tag, Build: build, Time: time.Now().UTC()})
}

// RemoveTag succeeds if there is no such tag.
func (s *Shelf) RemoveTag(ctx context.Context, name, tag string) error {
	return s.remove(ctx, tagKey(name, tag))
}

// Tags lists those of a template, or with "" of all, by name and tag.
func (s *Shelf) Tags(ctx context.Context, name string) ([]Tag, error) {
	if name != "" {
		name = escape(name) + "@"
	}
	objects, err := s.list(ctx, tagsFolder, name)
	if err != nil {
		return nil, err
	}
	var tags []Tag
	for _, object := range objects {
		tag, found, err := readNote[Tag](ctx, s, tagsFolder+object.Key)
		if err != nil {
			return nil, err
		} else if found {
			tags = append(tags, tag)
		}
	}
	slices.SortFunc(tags, func(a, b Tag) int { return strings.Compare(a.Template+" "+a.Tag, b.Template+" "+b.Tag) })
	return tags, nil
}

// Resolve finds the build that NAME[:TAG] or a build's id stands for. A name that the tenant
// has hides the shared template of that name with all its tags.
func (s *Store) Resolve(ctx context.Context, tenant, ref string) (build string, shared bool, err error) {
	for _, shelf := range []*Shelf{s.Shelf(tenant), s.Shared()} {
		if build, err = shelf.resolve(ctx, ref); build != "" || err != nil {
			return build, shelf == s.Shared(), err
		}
	}
	return "", false, errNoTemplate(ref)
}

// resolve gives "" if the shelf does not know the name.
func (s *Shelf) resolve(ctx context.Context, ref string) (string, error) {
	if IsBuild(ref) {
		if stored, err := s.HasBuild(ctx, ref); !stored {
			return "", err
		}
		return ref, nil
	}
	name, wanted, err := ParseReference(ref)
	if err != nil {
		return "", errNoTemplate(ref)
	}
	if wanted == "" {
		wanted = DefaultTag
	}
	if tag, found, err := readNote[Tag](ctx, s, tagKey(name, wanted)); found || err != nil {
		return tag.Build, err
	}
	tags, err := s.Tags(ctx, name)
	if len(tags) == 0 {
		return "", err
	}
	var others []string
	for _, tag := range tags {
		others = append(others, tag.Tag)
	}
	return "", fault.New(fault.TemplateNotFound, "template %s has no tag %s; it has %.300s", name, wanted, strings.Join(others, ", "))
}

func errNoTemplate(ref string) error {
	return fault.New(fault.TemplateNotFound, "there is no template %.100q; `yurt template list` shows those that there are", ref)
}
