package snapshot

import (
	"context"
	"time"
)

const revokedFolder = "revoked-api-keys/"

// MarkRevoked notes that the API key with that id was revoked. A restore of Nomad's state would bring the key back.
func (r *Repository) MarkRevoked(ctx context.Context, keyID string) error {
	return writeNote(ctx, r.objects, revokedFolder+escape(keyID), time.Now().UTC())
}

// Revoked returns the test of whether an API key's id was given to MarkRevoked.
func (r *Repository) Revoked(ctx context.Context) (func(keyID string) bool, error) {
	ids, err := r.objects.keysIn(ctx, revokedFolder, "")
	return func(keyID string) bool { return ids[escape(keyID)] }, err
}
