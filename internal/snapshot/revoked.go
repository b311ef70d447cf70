package snapshot

import "context"

const revokedFolder = "revoked-api-keys/"

// MarkRevoked notes that the API key with that id was revoked. A restore of Nomad's state would bring the key back.
func (r *Repository) MarkRevoked(ctx context.Context, keyID string) error {
	return r.objects.mark(ctx, revokedFolder+escape(keyID))
}

// Revoked returns the test of whether an API key's id was given to MarkRevoked.
func (r *Repository) Revoked(ctx context.Context) (func(keyID string) bool, error) {
	ids, err := r.objects.keysIn(ctx, revokedFolder, "")
	return func(keyID string) bool { return ids[escape(keyID)] }, err
}
