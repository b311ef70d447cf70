package service

import (
	"cmp"
	"context"

	"github.com/yurt-sandbox/yurt/internal/catalog"
	"github.com/yurt-sandbox/yurt/internal/egress/policy"
)

// admit takes the room of one sandbox for the whole build, whose sandboxes run one after another.
// It returns the permit even with an error.
func (b *builder) admit(ctx context.Context) (*catalog.Permit, error) {
	noteSecrets(ctx, b.recipe.Egress.Credentials)
	if name := b.recipe.Base.RegistrySecret; name != "" {
		noteSecrets(ctx, []policy.Credential{{Secret: name}})
	}
	permit := b.catalog.NewPermit(b.caller.Tenant, b.caller.Rights)
	if err := b.checkStoreRoom(ctx, b.caller); err != nil {
		return permit, err
	}
	return permit, permit.Reserve(ctx, cmp.Or(b.recipe.Size.MemoryMiB, b.record.MemoryMiB, b.workshop.Shape.MemoryMiB))
}
