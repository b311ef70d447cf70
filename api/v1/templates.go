package v1

import (
	"net/http"

	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/internal/control/build"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

func (s *server) ListTemplates(w http.ResponseWriter, r *http.Request) {
	templates, err := s.plane.Builds.ListTemplates(r.Context(), caller(r))
	reply(w, r, model.TemplateList{Templates: convert(templates, templateOf)}, err)
}

func (s *server) GetTemplate(w http.ResponseWriter, r *http.Request, ref model.TemplateRef) {
	template, err := s.plane.Builds.GetTemplate(r.Context(), caller(r), ref)
	reply(w, r, templateOf(template), err)
}

func (s *server) RemoveTemplate(w http.ResponseWriter, r *http.Request, ref model.TemplateRef, params model.RemoveTemplateParams) {
	reply(w, r, nil, s.plane.Builds.RemoveTemplate(r.Context(), caller(r), ref, params.Shared))
}

func (s *server) TagBuild(w http.ResponseWriter, r *http.Request, ref model.TemplateRef) {
	var request model.TagRequest
	if !readJSON(w, r, &request) {
		return
	}
	build, err := s.plane.Builds.TagBuild(r.Context(), caller(r), ref, request.Tags)
	reply(w, r, buildOf(build), err)
}

func templateOf(t build.Template) model.Template {
	return model.Template{Name: t.Name, BuiltIn: t.BuiltIn, Shared: t.Shared, Tags: convert(t.Tags, tagOf), Builds: convert(t.Builds, buildOf)}
}

func tagOf(t snapshot.Tag) model.Tag {
	return model.Tag{Tag: t.Tag, Build: t.Build, SetAt: t.Time.UTC()}
}
