package sandbox

import (
	"context"

	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

// LocateBuild says what NAME[:TAG] or a build's id stands for. Its answer does not come from the store.
type LocateBuild func(ctx context.Context, spec Spec, reference string) (snapshot.Located, error)

// in spares the lookup for the id of a tenant's own build, whose manifest opens only under that id and the tenant's key.
func (locate LocateBuild) in(ctx context.Context, store *snapshot.Store, spec Spec, reference string) (snapshot.Located, error) {
	if own, err := store.Repository(spec.Tenant).Builds.Has(ctx, reference); own || err != nil {
		return snapshot.Located{Build: reference}, err
	}
	return locate(ctx, spec, reference)
}

// ResolveName says which snapshot the name in a Spec's FromSnapshot leads to. Its answer does not come from the store either.
type ResolveName func(ctx context.Context, spec Spec) (id string, _ error)

// in spares the lookup for an id, so that a job which gives one needs no Nomad token.
func (resolve ResolveName) in(ctx context.Context, spec Spec) (string, error) {
	if snapshot.ValidID(spec.FromSnapshot) {
		return spec.FromSnapshot, nil
	}
	return resolve(ctx, spec)
}
