// Package installation keeps two installations of yurt from sharing one store, where each would delete what the other needs.
package installation

import (
	"context"
	"errors"
	"regexp"
	"sync/atomic"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/control/nomadvar"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/hexid"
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
// It reads the store each time, so a takeover holds at once. That also settles a race for an empty store,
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
