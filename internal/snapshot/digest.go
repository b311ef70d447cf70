package snapshot

import (
	"context"
	"crypto/sha256"
	"encoding/hex"

	"github.com/yurt-sandbox/yurt/internal/fault"
)

// Located is a build as the tag index describes it.
type Located struct {
	Build  string
	Shared bool
	// Digest is that of a shared build's manifest, which in turn has the digest of each pack.
	Digest string
}

func digestOf(parts ...[]byte) string {
	sum := sha256.New()
	for _, part := range parts {
		sum.Write(part)
	}
	return "sha256:" + hex.EncodeToString(sum.Sum(nil))
}

func (m sealedManifest) digest() string { return digestOf(checkedLine(m.line), m.body) }

// Digest is that of the object that Save wrote. It is empty for a manifest that was loaded.
func (m *Manifest) Digest() string { return m.digest }

// Digest returns that of a build's manifest, as the store has it now.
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
