// Package installation keeps two installations of yurt from sharing one store, where each would delete what the other needs.
package installation

import (
	"context"
	"errors"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/control/events"
	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/control/nomadvar"
	"github.com/yurt-sandbox/yurt/internal/control/records"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/hexid"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

// installationPath holds the id. It is a Variable because Nomad's regions share namespaces and ACLs but not Variables.
const installationPath = "yurt/installation"

var installationForm = regexp.MustCompile(`^[0-9a-f]{16}$`)

// ValidID reports whether text has the form of an installation's id.
func ValidID(text string) bool { return installationForm.MatchString(text) }

// Installation is one set of records in Nomad, and the store that they describe. Both hold its id,
// so that one installation does not clean up what another still needs.
type Installation struct {
	Nomad *nomad.Client
	// Namespace is that of the leader's lock.
	Namespace string
	Store     *snapshot.Store

	id atomic.Pointer[string]
}

// ID returns the installation's id, and makes one if Nomad has none.
func (i *Installation) ID(ctx context.Context) (string, error) {
	at := nomadvar.Path{Namespace: i.Namespace, Name: installationPath}
	for i.id.Load() == nil {
		var stored struct {
			ID string `json:"id"`
		}
		index, err := nomadvar.Load(ctx, i.Nomad, at, &stored)
		if err == nil && index == 0 {
			stored.ID = hexid.Random(8)
			_, err = nomadvar.Save(ctx, i.Nomad, at, 0, stored)
		}
		if err == nil {
			i.id.Store(&stored.ID)
		} else if !errors.Is(err, nomadvar.ErrChanged) {
			return "", err
		}
	}
	return *i.id.Load(), nil
}

// CheckOwner gives fault.Forbidden if the store is another installation's, and any other error if that cannot be told now.
// It takes a store that nobody has used, and one that this installation used before stores had ids.
//
// It reads the store each time, so a takeover takes effect at once. That also settles a race for an empty store,
// which has no check-and-set: the last write wins, and the loser finds out before it changes anything more.
func (i *Installation) CheckOwner(ctx context.Context) error {
	id, err := i.ID(ctx)
	if err != nil {
		return err
	}
	owner, err := i.Store.Installation(ctx)
	switch {
	case fault.CodeOf(err) == fault.SnapshotDamaged:
		return errNotOwner("has a damaged record of its installation", id)
	case err != nil || owner == id:
		return err
	case owner != "":
		return errNotOwner("belongs to another installation of yurt", id)
	}
	if free, err := i.mayTake(ctx); err != nil {
		return err
	} else if !free {
		return errNotOwner("has data of an earlier release of yurt, and nothing in Nomad shows that it is this installation's", id)
	}
	return i.Store.SetInstallation(ctx, id)
}

func errNotOwner(finding, id string) error {
	return fault.New(fault.Forbidden, "the snapshot store %s; give this installation a store of its own or, "+
		"if no other uses this one any more, run `yurt store take-over %s`", finding, id)
}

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
