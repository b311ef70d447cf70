package snapshot

import (
	"context"
	"time"
)

// installationKey is in the shared repository.
const installationKey = "installation"

// Installation returns the id of the installation that the store belongs to, or "" if it names none.
func (s *Store) Installation(ctx context.Context) (string, error) {
	id, _, err := readNote[string](ctx, s.Shared().objects, installationKey)
	return id, err
}

// SetInstallation gives the store to an installation, whoever had it.
func (s *Store) SetInstallation(ctx context.Context, id string) error {
	return writeNote(ctx, s.Shared().objects, installationKey, id)
}

// Contents tells who may have used a repository. It is made from listings alone.
type Contents struct {
	// Sandboxes are those that have a snapshot.
	Sandboxes map[string]bool
	// DataKeys has the time at which each was stored, by its id.
	DataKeys map[string]time.Time
}

// Contents lists the repository's sandboxes and data keys.
func (r *Repository) Contents(ctx context.Context) (Contents, error) {
	c := Contents{Sandboxes: map[string]bool{}, DataKeys: map[string]time.Time{}}
	manifests, err := r.objects.keysIn(ctx, manifestsFolder, "")
	if err != nil {
		return c, err
	}
	for id := range manifests {
		if ofSandbox(id) {
			c.Sandboxes[SandboxOf(id)] = true
		}
	}
	keys, err := r.objects.list(ctx, keysFolder, "")
	for _, key := range keys {
		c.DataKeys[key.Key] = key.Modified
	}
	return c, err
}
