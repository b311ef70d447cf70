package snapshot

import (
	"context"
	"regexp"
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

func CheckTag(text string) error {
	if !tagForm.MatchString(text) {
		return fault.New(fault.Invalid, "%.100q cannot be a tag; use up to 63 lower-case letters, digits and . _ -", text)
	}
	return nil
}

func tagKey(name, tag string) string { return tagsFolder + escape(name) + "@" + escape(tag) }

// CopyTag notes a tag in the store. Nothing starts by the copy: package tagindex has the tags that count,
// and reads the copies only when it adopts a store.
func (b *Builds) CopyTag(ctx context.Context, tag Tag) error {
	if _, _, err := ParseReference(tag.Template + ":" + tag.Tag); err != nil {
		return err
	}
	if err := b.Use(ctx, tag.Build); err != nil {
		return err
	}
	return writeNote(ctx, b.objects, tagKey(tag.Template, tag.Tag), tag)
}

// RemoveTag removes a tag's copy, and succeeds if there is none.
func (b *Builds) RemoveTag(ctx context.Context, name, tag string) error {
	return b.objects.remove(ctx, tagKey(name, tag))
}

// Tags lists the copies. It passes over those that are damaged or malformed.
func (b *Builds) Tags(ctx context.Context) ([]Tag, error) {
	objects, err := b.objects.list(ctx, tagsFolder, "")
	if err != nil {
		return nil, err
	}
	var tags []Tag
	for _, object := range objects {
		key := tagsFolder + object.Key
		tag, _, err := readNote[Tag](ctx, b.objects, key)
		if unlessDamaged(err) != nil {
			return nil, err
		}
		if _, _, err := ParseReference(tag.Template + ":" + tag.Tag); err == nil && key == tagKey(tag.Template, tag.Tag) && IsBuild(tag.Build) {
			tags = append(tags, tag)
		}
	}
	return tags, nil
}

// NoTemplate is the error for a reference that leads nowhere.
func NoTemplate(ref string) error {
	return fault.New(fault.TemplateNotFound, "there is no template %.100q; `yurt template list` shows those that there are", ref)
}

// ShortReference leaves out the default tag, so that equal references compare equal.
func ShortReference(template string) string {
	return strings.TrimSuffix(template, ":"+DefaultTag)
}
