package snapshots

import (
	"cmp"
	"context"
	"strings"

	"github.com/yurt-sandbox/yurt/internal/auditlog"
	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/control/claim"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/spec"
)

// maxChangeBytes cuts a diff short whose paths are long.
const maxChangeBytes = 4 << 20

// Diff is how the files at one point differ from those at another.
type Diff struct {
	From, To Snapshot
	// Changes are in order of path, and the guest chose all that is in them. There may be fewer than Total.
	Changes []guest.FileChange
	Total   int
}

// Diff compares two points. Each is the id or name of a snapshot, or the id of a sandbox for its present,
// which takes a checkpoint. An empty to is the present of the sandbox that took from.
// The disks are read by their own guests, one after the other, with every process frozen.
func (s *Service) Diff(ctx context.Context, c auth.Caller, from, to string) (d Diff, err error) {
	auditlog.NoteTarget(ctx, strings.TrimSpace(from+" "+to))
	if to == "" && snapshot.ValidSandbox(from) {
		return Diff{}, fault.Invalidf("%s is a sandbox's present, and needs a second point to be compared with; `yurt history %s` lists its snapshots", from, from)
	}
	ctx, cancel := context.WithTimeout(ctx, spec.MaxCreateTime)
	defer cancel()
	if d.From, err = s.Point(ctx, c, from, snapshot.Checkpoint); err != nil {
		return Diff{}, err
	}
	if d.To, err = s.Point(ctx, c, cmp.Or(to, d.From.Sandbox), snapshot.Checkpoint); err != nil {
		return Diff{}, err
	}
	if a, b := d.From.Machine.Template, d.To.Machine.Template; a != b {
		return Diff{}, fault.Invalidf("the two points have different templates, %q and %q; only points of one template can be compared", a, b)
	}
	if d.From.Machine.Image != d.To.Machine.Image {
		return Diff{}, fault.Invalidf("template %q was built anew between the two points; only points of one build can be compared", d.To.Machine.Template)
	}
	if d.From.ID == d.To.ID {
		return d, nil
	}
	before, err := s.inventory(ctx, c, d.From.Info)
	if err != nil {
		return Diff{}, err
	}
	after, err := s.inventory(ctx, c, d.To.Info)
	if err != nil {
		return Diff{}, err
	}
	changes := guest.Compare(before, after)
	d.Changes, d.Total = firstChanges(changes), len(changes)
	return d, nil
}

func (s *Service) inventory(ctx context.Context, c auth.Caller, of snapshot.Info) ([]guest.FileEntry, error) {
	grant := s.Quotas.NewGrant(c)
	defer grant.Release()
	order := claim.OrderFrom(c.Tenant, of)
	order.From.Still, order.Grant = true, grant
	return claim.WithTempVM(ctx, s.Claimer, order, func(n nodeapi.Node, id string) ([]guest.FileEntry, error) { return n.Inventory(ctx, id) })
}

func firstChanges(changes []guest.FileChange) []guest.FileChange {
	size := 0
	for i, change := range changes {
		size += len(change.Path)
		for _, state := range []guest.FileState{change.Before, change.After} {
			size += len(state.Type) + len(state.Digest)
		}
		if i == spec.MaxChanges || size > maxChangeBytes {
			return changes[:i]
		}
	}
	return changes
}
