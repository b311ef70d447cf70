package v1

import (
	"github.com/yurt-sandbox/yurt/api/internal/rest"
	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/internal/control/build"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

type templateAPI struct{ builds *build.Service }

func (a templateAPI) list(c call) error {
	templates, err := a.builds.ListTemplates(c.Context(), c.caller)
	return c.reply(model.TemplateList{Templates: rest.Map(templates, templateOf)}, err)
}

func (a templateAPI) get(c call) error {
	template, err := a.builds.GetTemplate(c.Context(), c.caller, c.PathValue("template"))
	return c.reply(templateOf(template), err)
}

func (a templateAPI) remove(c call, params model.RemoveTemplateParams) error {
	return c.reply(nil, a.builds.RemoveTemplate(c.Context(), c.caller, c.PathValue("template"), params.Shared))
}

func (a templateAPI) tag(c call, request model.TagRequest) error {
	build, err := a.builds.TagBuild(c.Context(), c.caller, c.PathValue("template"), request.Tags)
	return c.reply(buildOf(build), err)
}

func templateOf(t build.Template) model.Template {
	return model.Template{Name: t.Name, BuiltIn: t.BuiltIn, Shared: t.Shared, Tags: rest.Map(t.Tags, tagOf), Builds: rest.Map(t.Builds, buildOf)}
}

func tagOf(t snapshot.Tag) model.Tag {
	return model.Tag{Tag: t.Tag, Build: t.Build, SetAt: t.Time.UTC()}
}
