package client

import (
	"context"
	"io"
	"net/http"
	"strconv"

	"github.com/yurt-sandbox/yurt/api/model"
)

// Templates manages templates, their tags, and the files that their builds copy. Client.StartBuild makes a template.
type Templates struct{ api *transport }

// Templates returns the calls on templates.
func (c *Client) Templates() Templates { return Templates{c.api} }

func uploadPath(name string) string        { return "/v1/uploads/" + segment(name) }
func templatePath(ref, rest string) string { return "/v1/templates/" + segment(ref) + rest }

// HasUpload reports whether a file for a build need not be sent. Its name is "sha256:" and its digest in hex.
func (t Templates) HasUpload(ctx context.Context, name string) (bool, error) {
	err := t.api.do(ctx, request{method: http.MethodGet, path: uploadPath(name)})
	if Code(err) == model.CodeNotFound {
		return false, nil
	}
	return err == nil, err
}

// Upload sends a file that a recipe can then name.
func (t Templates) Upload(ctx context.Context, name string, content io.Reader) error {
	return t.api.do(ctx, request{method: http.MethodPut, path: uploadPath(name), body: content})
}

// List returns the built-in templates, the tenant's and the shared ones.
func (t Templates) List(ctx context.Context) ([]model.Template, error) {
	list, err := fetch[model.TemplateList](ctx, t.api, request{method: http.MethodGet, path: "/v1/templates"})
	return list.Templates, err
}

// Get describes the template that NAME, NAME:TAG or a build's id belongs to.
func (t Templates) Get(ctx context.Context, ref string) (model.Template, error) {
	return fetch[model.Template](ctx, t.api, request{method: http.MethodGet, path: templatePath(ref, "")})
}

// Tag makes tags of its template lead to the build that NAME[:TAG] or an id stands for.
func (t Templates) Tag(ctx context.Context, ref string, tags ...string) (model.Build, error) {
	return fetch[model.Build](ctx, t.api, request{method: http.MethodPost, path: templatePath(ref, "/tags"), json: model.TagRequest{Tags: tags}})
}

// Remove takes NAME and removes all its tags and builds, NAME:TAG and removes that tag, or the id of a build that has no tag.
func (t Templates) Remove(ctx context.Context, ref string, params model.RemoveTemplateParams) error {
	return t.api.do(ctx, request{method: http.MethodDelete, path: templatePath(ref, ""), query: queryOf("shared", strconv.FormatBool(params.Shared))})
}
