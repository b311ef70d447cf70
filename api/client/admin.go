package client

import (
	"context"
	"net/http"

	"github.com/yurt-sandbox/yurt/api/model"
)

// Admin has an operator's calls, which take an admin key.
type Admin struct{ api *transport }

// Admin returns an operator's calls.
func (c *Client) Admin() Admin { return Admin{c.api} }

// Checks has the replica that answers try Nomad, Vault, the nodes and the store.
func (a Admin) Checks(ctx context.Context) ([]model.Check, error) {
	return fetch[[]model.Check](ctx, a.api, request{method: http.MethodPost, path: "/v1/checks"})
}

// Rewrap wraps the tenant's data keys under the newest version of its key.
func (a Admin) Rewrap(ctx context.Context) (model.Rewrapped, error) {
	return fetch[model.Rewrapped](ctx, a.api, request{method: http.MethodPost, path: "/v1/rewrap"})
}
