// Package snapshots is what callers do with snapshots: take, list, compare and delete them.
// Package snapshot has their format and their store.
package snapshots

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/control/chores"
	"github.com/yurt-sandbox/yurt/internal/control/claim"
	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/control/paging"
	"github.com/yurt-sandbox/yurt/internal/control/pause"
	"github.com/yurt-sandbox/yurt/internal/control/quota"
	"github.com/yurt-sandbox/yurt/internal/control/tracker"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/tagindex"
)

// Service acts on the snapshots that a caller may see. It is safe for concurrent use.
type Service struct {
	Tracker *tracker.Tracker
	Pauser  *pause.Controller
	Claimer *claim.Claimer
	Nodes   *cluster.Nodes
	Quotas  *quota.Quotas
	Chores  *chores.Chores
	Index   *tagindex.Index
	Store   *snapshot.Store
	Log     *slog.Logger
}

// addExpiries dates the unnamed snapshots of sandboxes that have ended.
func (s *Service) addExpiries(ctx context.Context, c auth.Caller, snapshots []Snapshot) {
	dates := map[string]time.Time{}
	for i, found := range snapshots {
		if found.Kept {
			continue
		}
		if _, known := dates[found.Sandbox]; !known {
			dates[found.Sandbox] = s.Tracker.SparedUntil(ctx, c.Tenant, found.Sandbox)
		}
		snapshots[i].KeptUntil = dates[found.Sandbox]
	}
}

type Snapshot struct {
	snapshot.Info
	Names []string
	// KeptUntil is when it is deleted, if it is not kept and its sandbox has ended.
	KeptUntil time.Time
}

// Get describes a snapshot, given its id or its name.
func (s *Service) Get(ctx context.Context, c auth.Caller, ref string) (Snapshot, error) {
	info, err := s.Info(ctx, c, ref)
	if err != nil {
		return Snapshot{}, err
	} else if !info.Kept {
		found := []Snapshot{{Info: info}}
		s.addExpiries(ctx, c, found)
		return found[0], nil
	}
	names, err := s.Index.NamesOf(c.Tenant).ByID(ctx)
	return Snapshot{Info: info, Names: names[info.ID]}, err
}

// OfSandbox returns a sandbox's snapshots, or with "" all that the caller sees, oldest first.
func (s *Service) OfSandbox(ctx context.Context, c auth.Caller, sandbox string) ([]Snapshot, error) {
	repo, err := s.Store.TenantRepository(c.Tenant)
	if err != nil {
		return nil, err
	}
	infos, err := repo.Snapshots.List(ctx, sandbox)
	if err == nil {
		infos, err = s.visibleSnapshots(ctx, c, infos)
	}
	if err != nil {
		return nil, err
	}
	var names map[string][]string
	if slices.ContainsFunc(infos, func(info snapshot.Info) bool { return info.Kept }) {
		names, err = s.Index.NamesOf(c.Tenant).ByID(ctx)
	}
	all := make([]Snapshot, len(infos))
	for i, info := range infos {
		all[i] = Snapshot{Info: info, Names: names[info.ID]}
	}
	return all, err
}

// ListRequest selects snapshots. All filters must match.
type ListRequest struct {
	Sandbox  string            // the one that took them, which may have ended
	Named    func(string) bool // is true of its id, or of one of its names
	KeptOnly bool
	// Unloadable asks for those that no node which is up can load.
	Unloadable bool

	Limit  int    // MaxPageSize by default
	Cursor string // the Next of the page before
}

type Page struct {
	Snapshots []Snapshot
	Next      string // empty on the last page
}

// List returns a page of the caller's snapshots, newest first.
func (s *Service) List(ctx context.Context, c auth.Caller, r ListRequest) (Page, error) {
	all, err := s.OfSandbox(ctx, c, r.Sandbox)
	if err != nil {
		return Page{}, err
	}
	all = slices.DeleteFunc(all, func(found Snapshot) bool {
		return (r.KeptOnly && !found.Kept) || (r.Named != nil && !r.Named(found.ID) && !slices.ContainsFunc(found.Names, r.Named))
	})
	if r.Unloadable {
		loadable, err := s.Nodes.Loadable(ctx)
		if err != nil {
			return Page{}, err
		}
		all = slices.DeleteFunc(all, func(found Snapshot) bool { return loadable(found.Info) })
	}
	all, next, err := paging.Cut(all, paging.Request{Limit: r.Limit, Cursor: r.Cursor}, func(found Snapshot) paging.Position {
		return paging.Position{Started: found.Time.UnixNano(), ID: found.ID}
	})
	s.addExpiries(ctx, c, all)
	return Page{Snapshots: all, Next: next}, err
}

// Delete deletes a snapshot, given its id or its name. Sandboxes that started from it are not affected.
func (s *Service) Delete(ctx context.Context, c auth.Caller, ref string) error {
	info, err := s.Info(ctx, c, ref)
	if fault.CodeOf(err) == fault.SnapshotDamaged && snapshot.ValidID(ref) {
		info, err = snapshot.Info{ID: ref}, nil
	}
	if err != nil {
		return err
	}
	owner, err := s.Tracker.Lookup(ctx, auth.System(c.Tenant), snapshot.SandboxOf(info.ID))
	if err == nil {
		owner, _, err = s.Tracker.Describe(ctx, owner)
	}
	switch {
	case err != nil && fault.CodeOf(err) != fault.SandboxNotFound:
		return err
	case err == nil && owner.State() == lifecycle.Paused && owner.Pause.Snapshot == info.ID:
		return fault.New(fault.Conflict, "sandbox %s is paused at snapshot %s; resume or kill it first", owner.ID, info.ID)
	}
	if err := s.Store.Repository(c.Tenant).Snapshots.Delete(ctx, info.ID); err != nil {
		return err
	}
	s.Log.Info("deleted a snapshot", "snapshot", info.ID, "tenant", c.Tenant, "key", c.KeyID)
	s.Chores.CollectSoon(ctx, c.Tenant)
	if err := s.Index.NamesOf(c.Tenant).Forget(ctx, info.ID); err != nil { // such a name leads nowhere, and can be given again
		s.Log.Warn("cannot remove a deleted snapshot's names", "snapshot", info.ID, "tenant", c.Tenant, "error", err)
	}
	return nil
}

// Rewrap wraps the tenant's data keys under the newest version of its key, and counts them.
func (s *Service) Rewrap(ctx context.Context, c auth.Caller) (int, error) {
	if _, err := s.Store.TenantRepository(c.Tenant); err != nil {
		return 0, err
	}
	return claim.WithTenantKey(ctx, s.Claimer, c.Tenant, func(n nodeapi.Node) (int, error) { return n.Rewrap(ctx, c.Tenant) })
}
