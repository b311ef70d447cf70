package client

import (
	"context"
	"net/http"

	"github.com/yurt-sandbox/yurt/api/model"
)

func secretPath(name string) string { return "/v1/secrets/" + segment(name) }

// PutSecret makes or replaces a secret. No call returns its value.
func (c *Client) PutSecret(ctx context.Context, name string, secret model.SecretRequest) (model.Secret, error) {
	return fetch[model.Secret](ctx, c, request{method: http.MethodPut, path: secretPath(name), json: secret})
}

// Secret describes a secret.
func (c *Client) Secret(ctx context.Context, name string) (model.Secret, error) {
	return fetch[model.Secret](ctx, c, request{method: http.MethodGet, path: secretPath(name)})
}

// Secrets describes the tenant's secrets.
func (c *Client) Secrets(ctx context.Context) ([]model.Secret, error) {
	list, err := fetch[model.SecretList](ctx, c, request{method: http.MethodGet, path: "/v1/secrets"})
	return list.Secrets, err
}

// DeleteSecret destroys every version of a secret.
func (c *Client) DeleteSecret(ctx context.Context, name string) error {
	return c.do(ctx, request{method: http.MethodDelete, path: secretPath(name)})
}
