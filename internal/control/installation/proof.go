package installation

import (
	"context"
	"net/http"
	"slices"
	"strings"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/control/events"
	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/control/nomadvar"
	"github.com/yurt-sandbox/yurt/internal/control/records"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

// mayTake judges a store that names no installation. It must be unused, or hold something that only this Nomad knows of.
func (i *Installation) mayTake(ctx context.Context) (bool, error) {
	tenants, err := i.Store.Tenants(ctx)
	if err != nil {
		return false, err
	}
	shared, err := i.Store.Shared().Builds.Records(ctx)
	if err != nil {
		return false, err
	}
	used := len(shared) > 0
	for _, tenant := range tenants {
		repo := i.Store.Repository(tenant)
		contents, err := repo.Contents(ctx)
		if err != nil {
			return false, err
		}
		builds, err := repo.Builds.Records(ctx)
		if err != nil {
			return false, err
		}
		used = used || len(contents.DataKeys)+len(contents.Sandboxes)+len(builds) > 0
		known, err := knowsRepo(ctx, i.Nomad, tenant, contents, append(builds, shared...))
		if known || (err != nil && nomadcall.Status(err) != http.StatusForbidden) { // a tenant that it may not read is not its own
			return known, err
		}
	}
	return !used, nil
}

// knowsRepo looks through a tenant's Variables for a random id that the repository has too:
// a data key's in a record, a sandbox's in an event, or an API key's in a build.
func knowsRepo(ctx context.Context, client *nomad.Client, tenant string, contents snapshot.Contents, builds []snapshot.Record) (bool, error) {
	variables, _, err := client.Variables().PrefixList("yurt/", nomadcall.Query(ctx, tenant))
	if err != nil {
		return false, nomadcall.Failure(err, "list yurt/ in namespace "+tenant)
	}
	for _, v := range variables {
		var known bool
		switch at := (nomadvar.Path{Namespace: tenant, Name: v.Path}); {
		case strings.HasPrefix(v.Path, records.Prefix):
			var r lifecycle.Record
			_, err = nomadvar.Load(ctx, client, at, &r)
			_, known = contents.DataKeys[r.DataKey]
		case strings.HasPrefix(v.Path, events.LedgerPrefix), strings.HasPrefix(v.Path, events.SegmentsPrefix):
			var s events.Segment // a ledger has its events in the same field
			_, err = nomadvar.Load(ctx, client, at, &s)
			known = slices.ContainsFunc(s.Events, func(e lifecycle.Event) bool { return contents.Sandboxes[e.Sandbox] })
		case strings.HasPrefix(v.Path, auth.KeysPrefix):
			var key auth.Key
			_, err = nomadvar.Load(ctx, client, at, &key)
			known = slices.ContainsFunc(builds, func(b snapshot.Record) bool { return b.KeyID == key.ID && key.ID != "" })
			// A warm slot stores a data key, and leaves no trace in Nomad. Where there is
			// no more than that to lose, it is enough that the tenant was here first.
			for _, stored := range contents.DataKeys {
				known = known || (len(contents.Sandboxes)+len(builds) == 0 && key.ID != "" && key.CreatedAt.Before(stored))
			}
		}
		if known || (err != nil && !nomadvar.Unreadable(err)) {
			return known, err
		}
	}
	return false, nil
}
