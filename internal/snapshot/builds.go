package snapshot

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
)

const (
	buildOwner = "build"
	imageStart = buildOwner + "-image"
	// sharedTenant is no tenant's, since a Nomad namespace has no underscore.
	sharedTenant = "_shared"
)

// Builds are a repository's builds of templates, with their records and the copies of their tags.
type Builds struct {
	objects   *objects
	snapshots *Snapshots
	// ended is a map[string]Record by id. The record of a build that has ended never changes.
	ended atomic.Value
}

// NewBuildID returns "build-" and the 32 hex digits of a random UUID, which is the form that E2B's clients want.
func NewBuildID() string {
	var id [16]byte
	_, _ = rand.Read(id[:])
	id[6], id[8] = id[6]&0x0f|0x40, id[8]&0x3f|0x80
	return buildOwner + "-" + hex.EncodeToString(id[:])
}

// ImageBuildID names the build that is an image and nothing more.
func ImageBuildID(digest string) string {
	sum := sha256.Sum256([]byte(digest))
	return imageStart + hex.EncodeToString(sum[:16])
}

// IsBuild reports whether text has the form of a build's id. No template's name has.
func IsBuild(text string) bool {
	digits := strings.TrimPrefix(strings.TrimPrefix(text, imageStart), buildOwner+"-")
	return len(digits) == 32 && digits != text && strings.Trim(digits, "0123456789abcdef") == "" && ValidID(text)
}

// IsImageBuild reports whether text has the form of ImageBuildID's results.
func IsImageBuild(text string) bool { return IsBuild(text) && strings.HasPrefix(text, imageStart) }

// Shared returns the repository of the operator's templates, which every tenant may run. Its Wrapper is NoKey.
func (s *Store) Shared() *Repository { return s.Repository(sharedTenant) }

// NoKey is a Wrapper that hides nothing.
var NoKey Wrapper = noKey{}

type noKey struct{}

func (noKey) Wrap(_ context.Context, key []byte) (string, error) {
	return base64.StdEncoding.EncodeToString(key), nil
}

func (noKey) Unwrap(_ context.Context, wrapped, _ string) ([]byte, string, error) {
	key, err := base64.StdEncoding.DecodeString(wrapped)
	return key, "", err
}

// storedAt gives the time at which each build was stored, by id.
func (b *Builds) storedAt(ctx context.Context) (map[string]time.Time, error) {
	copies, err := b.snapshots.copies(ctx, buildOwner+"-")
	builds := map[string]time.Time{}
	for _, c := range copies {
		if id := idOf(c.Key); c.Modified.After(builds[id]) {
			builds[id] = c.Modified
		}
	}
	return builds, err
}

// Has reports whether a build is stored, and not deleted.
func (b *Builds) Has(ctx context.Context, id string) (bool, error) {
	if !IsBuild(id) {
		return false, nil
	}
	_, err := b.snapshots.manifestName(ctx, id)
	if fault.CodeOf(err) == fault.SnapshotNotFound {
		return false, nil
	}
	return err == nil, err
}

// Use keeps a build from expiring for KeepUnused from now, or says that it is gone.
func (b *Builds) Use(ctx context.Context, id string) error {
	if !IsBuild(id) {
		return NoTemplate(id)
	}
	// Use notes the use and then looks for the build. Expire deletes the build and then looks for a new use.
	// So if the two race, either Use reports that the build is gone, or Expire takes its deletion back.
	if err := b.use(ctx, id); err != nil {
		return err
	}
	stored, err := b.Has(ctx, id)
	if err == nil && !stored {
		return NoTemplate(id)
	}
	return err
}

// Delete hides a build at once, and leaves its data to Collect. Snapshots of its sandboxes are not affected.
// It marks the copies and not the id, so that an image can be stored again.
func (b *Builds) Delete(ctx context.Context, id string) error {
	if !IsBuild(id) {
		return NotFound(id)
	}
	copies, err := b.snapshots.copies(ctx, id+".")
	for i := 0; err == nil && i < len(copies); i++ {
		err = b.objects.mark(ctx, deletedFolder+copies[i].Key)
	}
	return err
}

// Located is a build as the tag index describes it.
type Located struct {
	Build  string
	Shared bool
	// Digest is that of a shared build's manifest, which in turn has the digest of each pack.
	Digest string
}

func digestOf(object []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(object)) }

func (m sealedManifest) digest() string { return digestOf(append(checkedLine(m.line), m.body...)) }

// Digest is that of the object that Save wrote. It is empty for a manifest that was loaded.
func (m *Manifest) Digest() string { return m.digest }

// Digest returns the digest of a build's manifest, as the store has it now.
func (b *Builds) Digest(ctx context.Context, id string) (string, error) {
	name, err := b.snapshots.manifestName(ctx, id)
	if err != nil {
		return "", err
	}
	m, err := b.snapshots.readManifest(ctx, name, true)
	if err != nil {
		return "", err
	}
	return m.digest(), nil
}

// LoadBuild is Load for a build, and the only way to load from the shared repository.
func (l *Lineage) LoadBuild(ctx context.Context, build Located) (*Manifest, error) {
	l.trusted = build.Digest
	m, err := l.Load(ctx, build.Build)
	if fault.CodeOf(err) == fault.SnapshotNotFound {
		err = MissingBuild(build.Build)
	}
	return m, err
}

// MissingBuild is the error for a build that should be in the store. It is not fault.TemplateNotFound,
// after which E2B's create would go on to a snapshot of the same name.
func MissingBuild(id string) error {
	return fault.New(fault.SnapshotDamaged, "build %s is missing from the store; build the template again, or restore the store from a backup", id)
}

// checkTrusted refuses a shared manifest whose digest did not come from outside the store.
// The shared repository's keys are in clear, so whoever can write there can seal a manifest that opens.
func (l *Lineage) checkTrusted(m sealedManifest) error {
	if l.repo.objects.tenant != sharedTenant || m.digest() == l.trusted {
		return nil
	}
	return fault.New(fault.SnapshotDamaged, "the store's copy of shared build %s is not the one that was built; "+
		"find out who can write to the store, and build the template again", m.ID)
}

// DefaultTag is the tag of a reference that gives none.
const DefaultTag = "latest"

var (
	templateForm = regexp.MustCompile(`^[a-z0-9][a-z0-9._-]{0,127}$`)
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
		return "", "", fault.New(fault.Invalid, "%.100q cannot name a template; use up to 128 lower-case letters, digits and . _ -, and not the form of an id", name)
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
