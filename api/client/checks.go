package client

import (
	"context"
	"net/http"

	"github.com/yurt-sandbox/yurt/api/model"
)

// Checks has the replica that answers try Nomad, Vault, the nodes and the store. It takes an admin key.
func (c *Client) Checks(ctx context.Context) ([]model.Check, error) {
	return fetch[[]model.Check](ctx, c, request{method: http.MethodPost, path: "/v1/checks"})
}
