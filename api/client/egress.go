package client

import (
	"context"
	"net/http"

	"github.com/yurt-sandbox/yurt/api/model"
)

// Egress returns a sandbox's network policy.
func (c *Client) Egress(ctx context.Context, id string) (model.Egress, error) {
	return fetch[model.Egress](ctx, c.api, request{method: http.MethodGet, path: sandboxPath(id, "/egress")})
}

// SetEgress replaces a sandbox's network policy with a new narrowing of its pool's, and returns the result.
func (c *Client) SetEgress(ctx context.Context, id string, egress model.Egress) (model.Egress, error) {
	return fetch[model.Egress](ctx, c.api, request{method: http.MethodPut, path: sandboxPath(id, "/egress"), json: egress})
}

// EgressLog returns the gateway's decisions, oldest first.
func (c *Client) EgressLog(ctx context.Context, id string) ([]model.Decision, error) {
	list, err := fetch[model.DecisionList](ctx, c.api, request{method: http.MethodGet, path: sandboxPath(id, "/egress/log")})
	return list.Decisions, err
}

// ExplainEgress says what the gateway would do with a request.
func (c *Client) ExplainEgress(ctx context.Context, id, method, url string) (model.Decision, error) {
	return fetch[model.Decision](ctx, c.api, request{
		method: http.MethodGet, path: sandboxPath(id, "/egress/explain"), query: queryOf("method", method, "url", url),
	})
}

// LearnEgress returns the narrowest policy that allows what a sandbox did.
func (c *Client) LearnEgress(ctx context.Context, id string) (model.LearnedEgress, error) {
	return fetch[model.LearnedEgress](ctx, c.api, request{method: http.MethodGet, path: sandboxPath(id, "/egress/learn")})
}
