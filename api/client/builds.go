package client

import (
	"context"
	"net/http"
	"strconv"
	"time"

	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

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
