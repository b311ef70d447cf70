package snapshots

import (
	"context"

	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

// byRef describes the snapshot with that id or name, whoever may see it.
func (s *Service) byRef(ctx context.Context, tenant, ref string) (snapshot.Info, error) {
	repo, err := s.Store.TenantRepository(tenant)
	if err != nil {
		return snapshot.Info{}, err
	}
	id, err := s.Index.NamesOf(tenant).Resolve(ctx, ref)
	if err != nil {
		return snapshot.Info{}, err
	}
	info, err := repo.Snapshots.Get(ctx, id)
	if fault.CodeOf(err) == fault.SnapshotNotFound {
		err = snapshot.NotFound(ref)
	}
	return info, err
}

// Info is Get without the names and the expiry, which cost further reads.
// A snapshot that the caller does not see looks like one that does not exist.
func (s *Service) Info(ctx context.Context, c auth.Caller, ref string) (snapshot.Info, error) {
	info, err := s.byRef(ctx, c.Tenant, ref)
	switch {
	case c.SeesAll() && (err != nil || c.Has(auth.Admin)):
		return info, err
	case fault.CodeOf(err) == fault.SnapshotDamaged: // nothing says whose it is
		return snapshot.Info{}, snapshot.NotFound(ref)
	case err != nil:
		return snapshot.Info{}, err
	}
	if sees, err := s.visibility(ctx, c)(info); err != nil {
		return snapshot.Info{}, err
	} else if !sees {
		return snapshot.Info{}, snapshot.NotFound(ref)
	}
	return info, nil
}

// visibility returns the test of whether the caller sees a snapshot. It reads each sandbox's record once.
func (s *Service) visibility(ctx context.Context, c auth.Caller) func(snapshot.Info) (bool, error) {
	creators := map[string]string{}
	return func(info snapshot.Info) (bool, error) {
		// Only admins see what an adopted sandbox has saved, except for what was given a name.
		if (!c.Own || info.Owner != "") && (info.Kept || c.Has(auth.Admin)) {
			return c.Sees(info.Owner, info.Machine.Pool), nil
		}
		creator, known := creators[info.Sandbox]
		if !known {
			var err error
			if creator, err = s.Tracker.Creator(ctx, c.Tenant, info.Sandbox); err != nil {
				return false, err
			}
			creators[info.Sandbox] = creator
		}
		if info.Owner != "" && creator != lifecycle.AdoptedKey {
			creator = info.Owner
		}
		return c.Sees(creator, info.Machine.Pool), nil
	}
}

func (s *Service) visibleSnapshots(ctx context.Context, c auth.Caller, all []snapshot.Info) (visible []snapshot.Info, _ error) {
	if c.SeesAll() && c.Has(auth.Admin) {
		return all, nil
	}
	seen := s.visibility(ctx, c)
	for _, info := range all {
		if sees, err := seen(info); err != nil {
			return nil, err
		} else if sees {
			visible = append(visible, info)
		}
	}
	return visible, nil
}

// mayTakeName refuses a name that belongs to a snapshot which c does not see. Otherwise a restricted key could take over the
// name, and lead other keys to its own snapshot.
func (s *Service) mayTakeName(ctx context.Context, c auth.Caller, name string) error {
	if c.SeesAll() {
		return nil
	}
	info, err := s.byRef(ctx, c.Tenant, name)
	if fault.CodeOf(err) == fault.SnapshotNotFound {
		return nil
	} else if err != nil {
		return err
	}
	sees, err := s.visibility(ctx, c)(info)
	if err == nil && !sees {
		return fault.New(fault.Conflict, "the name %q belongs to a snapshot that this API key does not see; choose another", name)
	}
	return err
}
