package build

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/control/records"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/sorted"
	"github.com/yurt-sandbox/yurt/internal/spec"
	"github.com/yurt-sandbox/yurt/internal/tagindex"
)

// RemoveTemplate takes NAME and removes all its tags and builds, NAME:TAG and removes that tag alone, or the id of a build
// that no tag leads to. It refuses with fault.Conflict what is in use. Snapshots and paused sandboxes are not affected.
func (s *Service) RemoveTemplate(ctx context.Context, c auth.Caller, ref string, shared bool) error {
	repo, err := s.repoToChange(c, shared)
	if err != nil {
		return err
	}
	all, err := templatesOn(ctx, c, s.Index, repo, shared)
	if err != nil {
		return err
	}
	found := slices.IndexFunc(all, func(t Template) bool { return t.has(ref) })
	if found < 0 {
		return s.whyNotRemovable(ctx, c, ref)
	}
	doomed, err := all[found].part(ref)
	if err == nil {
		err = s.checkUnused(ctx, c, ref, doomed)
	}
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), spec.FinishTimeout)
	defer cancel()
	scope := s.Index.Of(c.Tenant, shared)
	for _, tag := range doomed.Tags {
		// The build's time without a tag starts now.
		if err := repo.Builds.Use(ctx, tag.Build); err != nil && fault.CodeOf(err) != fault.TemplateNotFound {
			return err
		}
		if err := repo.Builds.RemoveTag(ctx, tag.Template, tag.Tag); err != nil {
			return err
		}
		if err := scope.RemoveTag(ctx, tag); err != nil {
			return err
		}
	}
	for _, b := range doomed.Builds {
		if err := s.removeBuild(ctx, scope, repo, b.ID); err != nil {
			return err
		}
	}
	s.Log.Info("removed a template", "template", ref, "shared", shared, "tenant", c.Tenant, "key", c.KeyID)
	s.Chores.CollectSoon(ctx, c.Tenant)
	return nil
}

// removeBuild also deletes the login that a dead replica left, since only the record names it.
func (s *Service) removeBuild(ctx context.Context, scope tagindex.Scope, repo *snapshot.Repository, id string) error {
	record, _, err := repo.Builds.Record(ctx, id)
	if err == nil {
		err = s.deleteLogin(ctx, record)
	}
	if err == nil {
		err = repo.Builds.Remove(ctx, id)
	}
	if err != nil {
		return err
	}
	return scope.RemoveBuild(ctx, id)
}

func (s *Service) whyNotRemovable(ctx context.Context, c auth.Caller, ref string) error {
	switch t, err := s.GetTemplate(ctx, c, ref); {
	case err != nil:
		return err
	case t.BuiltIn:
		return fault.Invalidf("%s is a built-in template, which cannot be removed", t.Name)
	case t.Shared:
		return fault.New(fault.Forbidden, "%s is a shared template; its operator removes it with --shared", t.Name)
	}
	return snapshot.NoTemplate(ref)
}

// part returns the tags and builds that go when ref is removed.
func (t Template) part(ref string) (Template, error) {
	if ref != t.Name {
		t.Builds = slices.DeleteFunc(t.Builds, func(b Build) bool { return b.ID != ref })
		if i := slices.IndexFunc(t.Tags, func(tag snapshot.Tag) bool { return tag.Build == ref }); i >= 0 {
			return t, fault.New(fault.Conflict, "%s:%s leads to build %s; move or remove that tag first", t.Name, t.Tags[i].Tag, ref)
		}
		t.Tags = slices.DeleteFunc(t.Tags, func(tag snapshot.Tag) bool { return t.Name+":"+tag.Tag != ref })
	}
	if i := slices.IndexFunc(t.Builds, func(b Build) bool { return b.Status == snapshot.Building }); i >= 0 {
		return t, fault.New(fault.Conflict, "build %s of template %s is running; wait for it, or cancel it", t.Builds[i].ID, t.Name)
	}
	return t, nil
}

func (s *Service) checkUnused(ctx context.Context, c auth.Caller, ref string, doomed Template) error {
	uses, _, err := s.Uses(ctx)
	var users []string
	for _, use := range uses {
		if doomed.neededBy(use) && use.Tenant == c.Tenant {
			users = append(users, use.String())
		} else if doomed.neededBy(use) {
			users = append(users, use.String()+" of tenant "+use.Tenant)
		}
	}
	if len(users) == 0 {
		return err
	}
	const shown = 10
	if len(users) > shown {
		users = append(users[:shown], "others")
	}
	return fault.New(fault.Conflict, "%s is used by %s; end or change those first", ref, strings.Join(users, ", "))
}

func (t Template) neededBy(use Use) bool {
	follows := func(tag snapshot.Tag) bool {
		return tag.Build == use.Build && use.Template == strings.TrimSuffix(t.Name+":"+tag.Tag, ":"+snapshot.DefaultTag)
	}
	return use.Pool != "" && slices.ContainsFunc(t.Tags, follows) ||
		!use.Paused && slices.ContainsFunc(t.Builds, func(b Build) bool { return b.ID == use.Build })
}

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
