package client

import (
	"context"
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/yurt-sandbox/yurt/api/model"
)

const (
	followEvery = 250 * time.Millisecond
	// followPatience is how long FollowBuild bears an API that does not answer. The build may run on another replica.
	followPatience = time.Minute
)

func uploadPath(name string) string        { return "/v1/uploads/" + segment(name) }
func buildPath(id, rest string) string     { return "/v1/builds/" + segment(id) + rest }
func templatePath(ref, rest string) string { return "/v1/templates/" + segment(ref) + rest }

// HasUpload reports whether a file for a build need not be sent. Its name is "sha256:" and its digest in hex.
func (c *Client) HasUpload(ctx context.Context, name string) (bool, error) {
	err := c.do(ctx, request{method: http.MethodGet, path: uploadPath(name)})
	if Code(err) == model.CodeNotFound {
		return false, nil
	}
	return err == nil, err
}

// Upload sends a file that a recipe can then name.
func (c *Client) Upload(ctx context.Context, name string, content io.Reader) error {
	return c.do(ctx, request{method: http.MethodPut, path: uploadPath(name), body: content})
}

// StartBuild returns as soon as the build has started. See FollowBuild.
func (c *Client) StartBuild(ctx context.Context, build model.BuildRequest) (model.Build, error) {
	return fetch[model.Build](ctx, c, request{method: http.MethodPost, path: "/v1/builds", json: build})
}

// Build describes a build.
func (c *Client) Build(ctx context.Context, id string) (model.Build, error) {
	return fetch[model.Build](ctx, c, request{method: http.MethodGet, path: buildPath(id, "")})
}

// BuildLog returns a page of the entries that follow the first offset ones.
func (c *Client) BuildLog(ctx context.Context, id string, offset int) (model.BuildLog, error) {
	return fetch[model.BuildLog](ctx, c, request{method: http.MethodGet, path: buildPath(id, "/log"), query: queryOf("offset", strconv.Itoa(offset))})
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
		select {
		case <-ctx.Done():
			return model.Build{}, context.Cause(ctx)
		case <-time.After(followEvery):
		}
	}
}

// CancelBuild makes a build fail within seconds, unless it is just finishing.
func (c *Client) CancelBuild(ctx context.Context, id string) error {
	return c.do(ctx, request{method: http.MethodPost, path: buildPath(id, "/cancel")})
}

// Templates lists the built-in templates, the tenant's and the shared ones.
func (c *Client) Templates(ctx context.Context) ([]model.Template, error) {
	list, err := fetch[model.TemplateList](ctx, c, request{method: http.MethodGet, path: "/v1/templates"})
	return list.Templates, err
}

// Template describes the one that NAME, NAME:TAG or a build's id belongs to.
func (c *Client) Template(ctx context.Context, ref string) (model.Template, error) {
	return fetch[model.Template](ctx, c, request{method: http.MethodGet, path: templatePath(ref, "")})
}

// TagBuild makes tags of its template lead to the build that NAME[:TAG] or an id stands for.
func (c *Client) TagBuild(ctx context.Context, ref string, tags ...string) (model.Build, error) {
	return fetch[model.Build](ctx, c, request{method: http.MethodPost, path: templatePath(ref, "/tags"), json: model.TagRequest{Tags: tags}})
}

// RemoveTemplate takes NAME and removes all its tags and builds, NAME:TAG and removes that tag, or the id of a build that has no tag.
func (c *Client) RemoveTemplate(ctx context.Context, ref string, params model.RemoveTemplateParams) error {
	return c.do(ctx, request{method: http.MethodDelete, path: templatePath(ref, ""), query: queryOf("shared", strconv.FormatBool(params.Shared))})
}
