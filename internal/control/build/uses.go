package build

import (
	"context"
	"fmt"

	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/control/records"
	"github.com/yurt-sandbox/yurt/internal/control/sorted"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

// Use is a pool or a sandbox that has a build.
type Use struct {
	Tenant string
	// Pool or Sandbox is set.
	Pool, Sandbox string
	// Template is the reference that it was given, without the default tag.
	Template, Build string
	// Paused marks a sandbox that has no VM. Its snapshot has all that it needs.
	Paused bool
}

// String names the pool or the sandbox, for an error message.
func (u Use) String() string {
	if u.Pool != "" {
		return fmt.Sprintf("pool %q", u.Pool)
	}
	return "sandbox " + u.Sandbox
}

// Uses returns every tenant's uses of builds, pools first. complete is false if a node that is up did not answer.
func (s *Service) Uses(ctx context.Context) (uses []Use, complete bool, _ error) {
	jobs, err := s.Pools.Current.Fresh(ctx)
	if err != nil {
		return nil, false, err
	}
	inventory, err := s.Tracker.CatchUp(ctx)
	if err != nil {
		return nil, false, err
	}
	for id, p := range cluster.ByJob(jobs.Pools) {
		if s.Templates.KnownBuiltIn(p.Shape.Template) {
			continue
		}
		if found, err := s.Templates.Resolve(ctx, id.Tenant, p.Shape.Template); err == nil {
			uses = append(uses, Use{Tenant: id.Tenant, Pool: id.Name, Template: p.Shape.Template, Build: found.Build})
		} else if fault.CodeOf(err) != fault.TemplateNotFound {
			return nil, false, err
		}
	}
	for _, h := range sorted.Map(inventory.Sandboxes) {
		if h.Build != "" && (h.Pool == "" || cluster.StageOf(h.State) > cluster.StageWarm) {
			uses = append(uses, Use{Tenant: h.Tenant, Sandbox: h.ID, Template: snapshot.ShortReference(h.Template), Build: h.Build})
		}
	}
	for _, r := range s.Records.All() {
		if paused := r.Value.State() == lifecycle.Paused; records.Living(r) && r.Value.Build != "" && (paused || !inventory.Answered[r.Value.NodeID]) {
			uses = append(uses, Use{Tenant: r.Tenant, Sandbox: r.Name, Template: r.Value.Template, Build: r.Value.Build, Paused: paused})
		}
	}
	complete = true
	for id, h := range s.Nodes.Hosts.Cached() {
		complete = complete && (inventory.Answered[id] || !h.Up)
	}
	return uses, complete, nil
}
