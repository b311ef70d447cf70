package client

import (
	"context"
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/internal/wait"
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

const (
	followEvery = 250 * time.Millisecond
	// followPatience is how long FollowBuild bears an API that does not answer. The build may run on another replica.
	followPatience = time.Minute
)

func buildPath(id, rest string) string { return "/v1/builds/" + segment(id) + rest }

// StartBuild returns as soon as the build has started. See FollowBuild.
func (c *Client) StartBuild(ctx context.Context, build model.BuildRequest) (model.Build, error) {
	return fetch[model.Build](ctx, c.api, request{method: http.MethodPost, path: "/v1/builds", json: build})
}

// Build describes a build.
func (c *Client) Build(ctx context.Context, id string) (model.Build, error) {
	return fetch[model.Build](ctx, c.api, request{method: http.MethodGet, path: buildPath(id, "")})
}

// BuildLog returns a page of the entries that follow the first offset ones.
func (c *Client) BuildLog(ctx context.Context, id string, offset int) (model.BuildLog, error) {
	return fetch[model.BuildLog](ctx, c.api, request{method: http.MethodGet, path: buildPath(id, "/log"), query: queryOf("offset", strconv.Itoa(offset))})
}

// FollowBuild shows each entry of a build's log, and returns the build once it has ended. A build that failed is no error.
// Ending ctx leaves the build running.
func (c *Client) FollowBuild(ctx context.Context, id string, show func(model.BuildLogEntry)) (model.Build, error) {
	var answered time.Time
	for offset := 0; ; {
		page, err := c.BuildLog(ctx, id, offset)
		if err == nil {
			offset, answered = page.NextOffset, time.Now()
		} else if refused := Code(err) != "" && Code(err) != model.CodeUnavailable; refused || time.Since(answered) > followPatience {
			return model.Build{}, err
		}
		for _, entry := range page.Entries {
			show(entry)
		}
		if page.Done {
			return c.Build(ctx, id)
		}
		if len(page.Entries) > 0 {
			continue
		}
		if wait.For(ctx, followEvery) != nil {
			return model.Build{}, context.Cause(ctx)
		}
	}
}

// CancelBuild makes a build fail within seconds, unless it is just finishing.
func (c *Client) CancelBuild(ctx context.Context, id string) error {
	return c.api.do(ctx, request{method: http.MethodPost, path: buildPath(id, "/cancel")})
}
