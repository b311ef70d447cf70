package client

import (
	"context"
	"net/http"

	"github.com/yurt-sandbox/yurt/api/model"
)

// Pools lists the pools that the key may use.
func (c *Client) Pools(ctx context.Context) ([]model.Pool, error) {
	list, err := fetch[model.PoolList](ctx, c.api, request{method: http.MethodGet, path: "/v1/pools"})
	return list.Pools, err
}

// Pool returns one pool, with its recent starts.
func (c *Client) Pool(ctx context.Context, name string) (model.Pool, error) {
	return fetch[model.Pool](ctx, c.api, request{method: http.MethodGet, path: "/v1/pools/" + segment(name)})
}
