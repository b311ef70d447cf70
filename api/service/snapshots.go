package service

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/yurt-sandbox/yurt/internal/catalog"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/node"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

// Snapshot describes a stored snapshot.
type Snapshot struct {
	snapshot.Info
	Names []string
	// KeptUntil is when it is deleted, if it is not kept and its sandbox has ended.
	KeptUntil time.Time
}

// SnapshotRequest asks for a snapshot.
type SnapshotRequest struct {
	// Name implies Kept. If another snapshot has the name, it loses it and stays under its id.
	Name string
	// Kept makes it stay until it is deleted. Others are thinned, and go with their sandbox.
	Kept bool
}

// Snapshot saves a sandbox, which runs on. A paused one gives the snapshot of its pause, and cannot give a kept one.
func (s *Service) Snapshot(ctx context.Context, c Caller, id string, r SnapshotRequest) (Snapshot, error) {
	shelf, err := s.catalog.Shelf(c.Tenant)
	if err == nil && r.Name != "" {
		err = cmp.Or(checkSnapshotName(r.Name), s.mayTakeName(ctx, c, shelf, r.Name))
	}
	if err != nil {
		return Snapshot{}, err
	}
	info, err := s.present(ctx, c, node.SnapshotRequest{ID: id, Kind: snapshot.Manual, Kept: r.Kept || r.Name != "", Owner: c.snapshotOwner()})
	if err != nil || r.Name == "" {
		return Snapshot{Info: info}, err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), finishWithin)
	defer cancel()
	if err := shelf.SetName(ctx, r.Name, info.ID); err != nil {
		return Snapshot{}, fault.Wrap(err, fault.Unavailable, "snapshot %s was taken, but the store did not take its name; try again, and delete that one", info.ID)
	}
	return Snapshot{Info: info, Names: []string{r.Name}}, nil
}

// checkSnapshotName also refuses what a fork would take for a sandbox, or a rewind for an age.
func checkSnapshotName(name string) error {
	if _, err := time.ParseDuration(name); err == nil || catalog.ValidID(name) {
		return invalid("%q cannot name a snapshot, since it reads as a duration or a sandbox's id; choose another name", name)
	}
	return snapshot.CheckName(name)
}

// Checkpoint saves a sandbox before a step that may have to be undone.
func (s *Service) Checkpoint(ctx context.Context, c Caller, id string) (Snapshot, error) {
	info, err := s.present(ctx, c, node.SnapshotRequest{ID: id, Kind: snapshot.Checkpoint})
	return Snapshot{Info: info}, err
}

// GetSnapshot describes a snapshot, given its id or its name.
func (s *Service) GetSnapshot(ctx context.Context, c Caller, ref string) (Snapshot, error) {
	shelf, err := s.catalog.Shelf(c.Tenant)
	if err != nil {
		return Snapshot{}, err
	}
	info, err := s.getSnapshot(ctx, c, shelf, ref)
	if err != nil {
		return Snapshot{}, err
	} else if !info.Kept {
		found := []Snapshot{{Info: info}}
		s.addExpiries(ctx, c, found)
		return found[0], nil
	}
	names, err := shelf.Names(ctx)
	return Snapshot{Info: info, Names: names[info.ID]}, err
}

func (s *Service) snapshotInfo(ctx context.Context, c Caller, ref string) (snapshot.Info, error) {
	shelf, err := s.catalog.Shelf(c.Tenant)
	if err != nil {
		return snapshot.Info{}, err
	}
	return s.getSnapshot(ctx, c, shelf, ref)
}

// snapshots returns those of a sandbox, or with "" all of the caller's, oldest first.
func (s *Service) snapshots(ctx context.Context, c Caller, sandbox string) ([]Snapshot, error) {
	shelf, err := s.catalog.Shelf(c.Tenant)
	if err != nil {
		return nil, err
	}
	infos, err := shelf.List(ctx, sandbox)
	if err == nil {
		infos, err = s.visibleSnapshots(ctx, c, infos)
	}
	if err != nil {
		return nil, err
	}
	var names map[string][]string
	if slices.ContainsFunc(infos, func(info snapshot.Info) bool { return info.Kept }) {
		names, err = shelf.Names(ctx)
	}
	all := make([]Snapshot, len(infos))
	for i, info := range infos {
		all[i] = Snapshot{Info: info, Names: names[info.ID]}
	}
	return all, err
}

// SnapshotsRequest selects snapshots. All filters must match.
type SnapshotsRequest struct {
	Sandbox  string            // the one that took them, which may have ended
	Named    func(string) bool // is true of its id, or of one of its names
	KeptOnly bool
	// Unloadable asks for those that no node which is up can load.
	Unloadable bool

	Limit  int    // MaxPageSize by default
	Cursor string // the Next of the page before
}

// SnapshotPage is one page of snapshots.
type SnapshotPage struct {
	Snapshots []Snapshot
	Next      string // empty on the last page
}

// Snapshots returns a page of the caller's snapshots, newest first.
func (s *Service) Snapshots(ctx context.Context, c Caller, r SnapshotsRequest) (SnapshotPage, error) {
	all, err := s.snapshots(ctx, c, r.Sandbox)
	if err != nil {
		return SnapshotPage{}, err
	}
	all = slices.DeleteFunc(all, func(found Snapshot) bool {
		return (r.KeptOnly && !found.Kept) || (r.Named != nil && !r.Named(found.ID) && !slices.ContainsFunc(found.Names, r.Named))
	})
	if r.Unloadable {
		loadable, err := s.catalog.Loadable(ctx)
		if err != nil {
			return SnapshotPage{}, err
		}
		all = slices.DeleteFunc(all, func(found Snapshot) bool { return loadable(found.Info) })
	}
	all, next, err := paginate(all, ListRequest{Limit: r.Limit, Cursor: r.Cursor}, func(found Snapshot) position {
		return position{found.Time.UnixNano(), found.ID}
	})
	s.addExpiries(ctx, c, all)
	return SnapshotPage{Snapshots: all, Next: next}, err
}

// DeleteSnapshot deletes a snapshot, given its id or its name. Sandboxes that started from it are not affected.
func (s *Service) DeleteSnapshot(ctx context.Context, c Caller, ref string) error {
	shelf, err := s.catalog.Shelf(c.Tenant)
	if err != nil {
		return err
	}
	info, err := s.getSnapshot(ctx, c, shelf, ref)
	if fault.CodeOf(err) == fault.SnapshotDamaged && snapshot.ValidID(ref) {
		info, err = snapshot.Info{ID: ref}, nil
	}
	if err != nil {
		return err
	}
	switch owner, err := s.Get(ctx, Caller{Tenant: c.Tenant}, snapshot.SandboxOf(info.ID)); {
	case err != nil && fault.CodeOf(err) != fault.SandboxNotFound:
		return err
	case owner.State == Paused && owner.Head == info.ID:
		return fault.New(fault.Conflict, "sandbox %s is paused at snapshot %s; resume or kill it first", owner.ID, info.ID)
	}
	if err := shelf.Delete(ctx, info.ID); err != nil {
		return err
	}
	s.log.Info("deleted a snapshot", "snapshot", info.ID, "tenant", c.Tenant, "key", c.KeyID)
	s.catalog.CollectSoon(ctx, c.Tenant)
	return nil
}

// Rewrap wraps the tenant's data keys under the newest version of its key, and counts them.
func (s *Service) Rewrap(ctx context.Context, c Caller) (int, error) {
	if _, err := s.catalog.Shelf(c.Tenant); err != nil {
		return 0, err
	}
	return withTenantKey(ctx, s, c, func(n node.Node) (int, error) { return n.Rewrap(ctx, c.Tenant) })
}

// withTenantKey puts a question that takes the tenant's key. Only a node can use that, and only with the identity of one of the tenant's slots.
func withTenantKey[T any](ctx context.Context, s *Service, c Caller, question func(node.Node) (T, error)) (answer T, _ error) {
	var nodes sync.Map
	if err := s.catalog.EachNode(ctx, func(ctx context.Context, id string, n node.Node) {
		slots, _ := n.List(ctx) // a node that does not answer is passed over
		if slices.ContainsFunc(slots, func(slot node.Sandbox) bool { return slot.Tenant == c.Tenant }) {
			nodes.Store(id, n)
		}
	}); err != nil {
		return answer, err
	}
	var tooOld error
	for _, n := range nodes.Range {
		if answer, err := question(n.(node.Node)); fault.CodeOf(err) == fault.Unsupported {
			tooOld = err
		} else if fault.CodeOf(err) != node.NoSlot {
			return answer, err
		}
	}
	if tooOld != nil {
		return answer, tooOld
	}
	answer, err := borrow(ctx, s, catalog.Order{Tenant: c.Tenant}, func(n node.Node, _ string) (T, error) { return question(n) })
	if fault.CodeOf(err) == node.NoSlot {
		err = fault.New(fault.Unsupported, "the tenant's pool has no identity named yurt_snapshots; add the one in jobs/pool.nomad.hcl")
	}
	return answer, err
}

// borrowFor is how long a borrowed VM lives if its replica dies.
const borrowFor = 5 * time.Minute

// noLifecycle turns off all that a pool has its nodes do unasked.
func noLifecycle() node.LifecycleRequest {
	return node.LifecycleRequest{
		SnapshotEvery: new(time.Duration), PauseAtTimeout: new(bool), PauseAfterIdle: new(time.Duration), WakeOnRequest: new(bool),
	}
}

// borrow claims a VM for one question, and destroys it. It gets no record, so nobody else can see or reach it.
func borrow[T any](ctx context.Context, s *Service, order catalog.Order, question func(n node.Node, id string) (T, error)) (answer T, _ error) {
	order.Timeout, order.Lifecycle = borrowFor, noLifecycle()
	claimed, err := s.catalog.Claim(ctx, order)
	if err != nil {
		return answer, err
	}
	defer s.catalog.Discard(ctx, claimed.NodeID, claimed.ID)
	n, err := s.catalog.Node(ctx, claimed.NodeID)
	if err != nil {
		return answer, err
	}
	if answer, err = question(n, claimed.ID); fault.CodeOf(err) == fault.SandboxNotFound {
		err = fault.Wrap(err, fault.Unavailable, "the VM that was started for this request ended before it had answered; try again")
	}
	return answer, err
}
