package snapshot

import (
	"context"
	"time"
)

// installationKey is on the shared shelf.
const installationKey = "installation"

// Installation returns the id of the installation that the store belongs to, or "" if it names none.
func (s *Store) Installation(ctx context.Context) (string, error) {
	id, _, err := readNote[string](ctx, s.Shared(), installationKey)
	return id, err
}

// SetInstallation gives the store to an installation, whoever had it.
func (s *Store) SetInstallation(ctx context.Context, id string) error {
	return writeNote(ctx, s.Shared(), installationKey, id)
}

// Contents tells who may have used a shelf. It is made from listings alone.
type Contents struct {
	// Sandboxes are those that have a snapshot.
	Sandboxes map[string]bool
	// DataKeys has the time at which each was stored, by its id.
	DataKeys map[string]time.Time
}

// Contents lists the shelf's sandboxes and data keys.
func (s *Shelf) Contents(ctx context.Context) (Contents, error) {
	c := Contents{Sandboxes: map[string]bool{}, DataKeys: map[string]time.Time{}}
	manifests, err := s.keysIn(ctx, manifestsFolder, "")
	if err != nil {
		return c, err
	}
	for id := range manifests {
		if ofSandbox(id) {
			c.Sandboxes[SandboxOf(id)] = true
		}
	}
	keys, err := s.list(ctx, keysFolder, "")
	for _, key := range keys {
		c.DataKeys[key.Key] = key.Modified
	}
	return c, err
}
