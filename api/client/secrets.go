package client

import (
	"context"
	"net/http"

	"github.com/yurt-sandbox/yurt/api/model"
)

// Secrets manages the tenant's secrets.
type Secrets struct{ api *transport }

// Secrets returns the calls on secrets.
func (c *Client) Secrets() Secrets { return Secrets{c.api} }

func secretPath(name string) string { return "/v1/secrets/" + segment(name) }

// Put makes or replaces a secret. No call returns its value.
func (s Secrets) Put(ctx context.Context, name string, secret model.SecretRequest) (model.Secret, error) {
	return fetch[model.Secret](ctx, s.api, request{method: http.MethodPut, path: secretPath(name), json: secret})
}

// Get describes a secret.
func (s Secrets) Get(ctx context.Context, name string) (model.Secret, error) {
	return fetch[model.Secret](ctx, s.api, request{method: http.MethodGet, path: secretPath(name)})
}

// List describes the tenant's secrets.
func (s Secrets) List(ctx context.Context) ([]model.Secret, error) {
	list, err := fetch[model.SecretList](ctx, s.api, request{method: http.MethodGet, path: "/v1/secrets"})
	return list.Secrets, err
}

// Delete destroys every version of a secret.
func (s Secrets) Delete(ctx context.Context, name string) error {
	return s.api.do(ctx, request{method: http.MethodDelete, path: secretPath(name)})
}
