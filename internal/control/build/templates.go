package build

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/spec"
	"github.com/yurt-sandbox/yurt/internal/tagindex"
)

// Template is a name, with its tags and its builds.
type Template struct {
	Name string
	// BuiltIn marks one that the nodes make themselves. It has no tags and no builds.
	BuiltIn bool
	// Shared marks one of the operator's. A template of the tenant's own with that name hides it.
	Shared bool
	Tags   []snapshot.Tag
	// Builds are newest first, and lack their reports. A template whose first build has not succeeded has builds and no tags.
	Builds []Build
}

func (s *Service) repo(c auth.Caller, shared bool) (*snapshot.Repository, error) {
	if shared {
		return s.Store.SharedRepository()
	}
	return s.Store.TenantRepository(c.Tenant)
}

func (s *Service) repoToChange(c auth.Caller, shared bool) (*snapshot.Repository, error) {
	if shared && (s.OperatorTenant == "" || c.Tenant != s.OperatorTenant) {
		return nil, fault.New(fault.Forbidden, "only a key of the tenant that `yurt api --operator-tenant` names may build, tag or remove a shared template")
	}
	return s.repo(c, shared)
}

// ListTemplates returns all that the caller can use, by name. Of two with one name, the tenant's own comes first.
func (s *Service) ListTemplates(ctx context.Context, c auth.Caller) (all []Template, _ error) {
	builtIn, err := s.Templates.BuiltIn(ctx)
	if err != nil {
		return nil, err
	}
	for _, shared := range []bool{false, true} {
		repo, err := s.repo(c, shared)
		if err != nil {
			break // an API without a store has only the built-in ones
		}
		stored, err := templatesOn(ctx, c, s.Index, repo, shared)
		if err != nil {
			return nil, err
		}
		all = append(all, stored...)
	}
	for _, name := range builtIn {
		all = append(all, Template{Name: name, BuiltIn: true})
	}
	slices.SortStableFunc(all, func(a, b Template) int { return cmp.Compare(a.Name, b.Name) })
	return all, nil
}

func templatesOn(ctx context.Context, c auth.Caller, index *tagindex.Index, repo *snapshot.Repository, shared bool) (all []Template, _ error) {
	tags, err := index.Of(c.Tenant, shared).Tags(ctx, "")
	if err != nil {
		return nil, err
	}
	records, err := repo.Builds.Records(ctx)
	places := map[string]int{}
	named := func(name string) *Template {
		if _, known := places[name]; !known {
			places[name], all = len(all), append(all, Template{Name: name, Shared: shared})
		}
		return &all[places[name]]
	}
	for _, tag := range tags {
		t := named(tag.Template)
		t.Tags = append(t.Tags, tag)
	}
	for _, r := range records {
		if r.Tenant == c.Tenant || r.Status == snapshot.Ready {
			t := named(r.Template)
			t.Builds = append(t.Builds, buildOf(c, r, shared))
		}
	}
	return all, err
}

// GetTemplate takes NAME, NAME:TAG or a build's id, and returns the whole template that it belongs to.
func (s *Service) GetTemplate(ctx context.Context, c auth.Caller, ref string) (Template, error) {
	all, err := s.ListTemplates(ctx, c)
	if err != nil {
		return Template{}, err
	}
	all = slices.DeleteFunc(all, func(t Template) bool { return !t.has(ref) })
	if len(all) == 0 {
		return Template{}, snapshot.NoTemplate(ref)
	}
	// Prefer the first that can be run: a tenant's template without a tag does not hide a shared one.
	return all[max(0, slices.IndexFunc(all, func(t Template) bool { return t.BuiltIn || len(t.Tags) > 0 }))], nil
}

func (t Template) has(ref string) bool {
	return t.Name == ref || slices.ContainsFunc(t.Builds, func(b Build) bool { return b.ID == ref }) ||
		slices.ContainsFunc(t.Tags, func(tag snapshot.Tag) bool { return t.Name+":"+tag.Tag == ref })
}

// TagBuild makes tags of its own template lead to the build that NAME[:TAG] or an id stands for. Pools follow.
func (s *Service) TagBuild(ctx context.Context, c auth.Caller, ref string, tags []string) (Build, error) {
	tags, err := checkTags(tags)
	if err != nil {
		return Build{}, err
	}
	record, shared, err := s.Templates.Build(ctx, c.Tenant, ref)
	if err != nil {
		return Build{}, err
	}
	repo, err := s.repoToChange(c, shared)
	if err == nil {
		err = s.moveTags(ctx, c, repo, shared, record, tags)
	}
	return buildOf(c, record, shared), err
}

func (s *Service) moveTags(ctx context.Context, c auth.Caller, repo *snapshot.Repository, shared bool, to snapshot.Record, tags []string) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), spec.FinishTimeout)
	defer cancel()
	defer s.Chores.CollectSoon(ctx, c.Tenant) // which also wakes the leader, to roll the pools
	for i, tag := range tags {
		moved := snapshot.Tag{Template: to.Template, Tag: tag, Build: to.ID, Time: time.Now().UTC()}
		err := repo.Builds.CopyTag(ctx, moved) // first, since it fails if the build has expired or the store is another installation's
		if err == nil {
			err = s.Index.Of(c.Tenant, shared).SetTag(ctx, moved)
		}
		if err != nil && i > 0 {
			return fault.Wrap(err, fault.Unavailable, "the tags %s lead to build %s, and the others could not be moved; try again", strings.Join(tags[:i], ", "), to.ID)
		} else if err != nil {
			return err
		}
		s.Log.Info("tagged a build", "template", to.Template, "tag", tag, "build", to.ID, "tenant", c.Tenant, "key", c.KeyID)
	}
	return nil
}
