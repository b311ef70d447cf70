package service

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/yurt-sandbox/yurt/internal/catalog"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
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

func (s *Service) shelf(c Caller, shared bool) (*snapshot.Shelf, error) {
	if shared {
		return s.catalog.SharedShelf()
	}
	return s.catalog.Shelf(c.Tenant)
}

func (s *Service) shelfToChange(c Caller, shared bool) (*snapshot.Shelf, error) {
	if shared && (s.OperatorTenant == "" || c.Tenant != s.OperatorTenant) {
		return nil, fault.New(fault.Forbidden, "only a key of the tenant that `yurt api --operator-tenant` names may build, tag or remove a shared template")
	}
	return s.shelf(c, shared)
}

// Templates returns all that the caller can use, by name. Of two with one name, the tenant's own comes first.
func (s *Service) Templates(ctx context.Context, c Caller) (all []Template, _ error) {
	builtIn, err := s.catalog.BuiltIn(ctx)
	if err != nil {
		return nil, err
	}
	for _, name := range builtIn {
		all = append(all, Template{Name: name, BuiltIn: true})
	}
	for _, shared := range []bool{false, true} {
		shelf, err := s.shelf(c, shared)
		if err != nil {
			break // an API without a store has only the built-in ones
		}
		stored, err := templatesOn(ctx, c, shelf, shared)
		if err != nil {
			return nil, err
		}
		all = append(all, stored...)
	}
	slices.SortStableFunc(all, func(a, b Template) int { return cmp.Compare(a.Name, b.Name) })
	return all, nil
}

func templatesOn(ctx context.Context, c Caller, shelf *snapshot.Shelf, shared bool) (all []Template, _ error) {
	tags, err := shelf.Tags(ctx, "")
	if err != nil {
		return nil, err
	}
	records, err := shelf.Records(ctx)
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
func (s *Service) GetTemplate(ctx context.Context, c Caller, ref string) (Template, error) {
	all, err := s.Templates(ctx, c)
	if err != nil {
		return Template{}, err
	}
	all = slices.DeleteFunc(all, func(t Template) bool { return !t.has(ref) })
	if len(all) == 0 {
		return Template{}, errNoTemplate(ref)
	}
	// One of the tenant's that has no tag hides nothing.
	return all[max(0, slices.IndexFunc(all, func(t Template) bool { return t.BuiltIn || len(t.Tags) > 0 }))], nil
}

func errNoTemplate(ref string) error {
	return fault.New(fault.TemplateNotFound, "there is no template %.100q; `yurt template list` shows those that there are", ref)
}

func (t Template) has(ref string) bool {
	return t.Name == ref || slices.ContainsFunc(t.Builds, func(b Build) bool { return b.ID == ref }) ||
		slices.ContainsFunc(t.Tags, func(tag snapshot.Tag) bool { return t.Name+":"+tag.Tag == ref })
}

// ResolveTemplate returns the build that a create with NAME[:TAG] or a build's id would run, with its report.
func (s *Service) ResolveTemplate(ctx context.Context, c Caller, ref string) (Build, error) {
	record, _, err := s.catalog.Resolve(ctx, c.Tenant, ref)
	if err != nil {
		return Build{}, err
	}
	return s.GetBuild(ctx, c, record.ID)
}

// TagBuild makes tags of its own template lead to the build that NAME[:TAG] or an id stands for. Pools follow.
func (s *Service) TagBuild(ctx context.Context, c Caller, ref string, tags []string) (Build, error) {
	tags, err := checkTags(tags)
	if err != nil {
		return Build{}, err
	}
	record, shared, err := s.catalog.Resolve(ctx, c.Tenant, ref)
	if err != nil {
		return Build{}, err
	}
	shelf, err := s.shelfToChange(c, shared)
	if err == nil {
		err = s.moveTags(ctx, c, shelf, record, tags)
	}
	return buildOf(c, record, shared), err
}

func (s *Service) moveTags(ctx context.Context, c Caller, shelf *snapshot.Shelf, to snapshot.Record, tags []string) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), finishWithin)
	defer cancel()
	defer s.catalog.CollectSoon(ctx, c.Tenant) // which also wakes the keeper, to roll the pools
	for i, tag := range tags {
		if err := shelf.SetTag(ctx, to.Template, tag, to.ID); err != nil && i > 0 {
			return fault.Wrap(err, fault.Unavailable, "the tags %s lead to build %s, and the store did not take the others; try again", strings.Join(tags[:i], ", "), to.ID)
		} else if err != nil {
			return err
		}
		s.log.Info("tagged a build", "template", to.Template, "tag", tag, "build", to.ID, "tenant", c.Tenant, "key", c.KeyID)
	}
	return nil
}

// RemoveTemplate takes NAME and removes all its tags and builds, NAME:TAG and removes that tag alone, or the id of a build
// that no tag leads to. It refuses with fault.Conflict what is in use. Snapshots and paused sandboxes are not affected.
func (s *Service) RemoveTemplate(ctx context.Context, c Caller, ref string, shared bool) error {
	shelf, err := s.shelfToChange(c, shared)
	if err != nil {
		return err
	}
	all, err := templatesOn(ctx, c, shelf, shared)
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
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), finishWithin)
	defer cancel()
	for _, tag := range doomed.Tags {
		// The build's time without a tag starts now.
		if err := shelf.UseBuild(ctx, tag.Build); err != nil && fault.CodeOf(err) != fault.TemplateNotFound {
			return err
		}
		if err := shelf.RemoveTag(ctx, tag.Template, tag.Tag); err != nil {
			return err
		}
	}
	for _, b := range doomed.Builds {
		if err := s.removeBuild(ctx, shelf, b.ID); err != nil {
			return err
		}
	}
	s.log.Info("removed a template", "template", ref, "shared", shared, "tenant", c.Tenant, "key", c.KeyID)
	s.catalog.CollectSoon(ctx, c.Tenant)
	return nil
}

// removeBuild also deletes the login that a dead replica left, since only the record names it.
func (s *Service) removeBuild(ctx context.Context, shelf *snapshot.Shelf, id string) error {
	record, _, err := shelf.Record(ctx, id)
	if err == nil {
		err = s.deleteLogin(ctx, record)
	}
	if err != nil {
		return err
	}
	return shelf.RemoveBuild(ctx, id)
}

func (s *Service) whyNotRemovable(ctx context.Context, c Caller, ref string) error {
	switch t, err := s.GetTemplate(ctx, c, ref); {
	case err != nil:
		return err
	case t.BuiltIn:
		return invalid("%s is a built-in template, which cannot be removed", t.Name)
	case t.Shared:
		return fault.New(fault.Forbidden, "%s is a shared template; its operator removes it with --shared", t.Name)
	}
	return errNoTemplate(ref)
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

func (s *Service) checkUnused(ctx context.Context, c Caller, ref string, doomed Template) error {
	uses, _, err := s.catalog.Uses(ctx)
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

func (t Template) neededBy(use catalog.Use) bool {
	follows := func(tag snapshot.Tag) bool {
		return tag.Build == use.Build && use.Template == strings.TrimSuffix(t.Name+":"+tag.Tag, ":"+snapshot.DefaultTag)
	}
	return use.Pool != "" && slices.ContainsFunc(t.Tags, follows) ||
		!use.Paused && slices.ContainsFunc(t.Builds, func(b Build) bool { return b.ID == use.Build })
}
