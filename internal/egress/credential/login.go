package credential

import (
	"context"
	"net/http"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/vault"
)

// Login returns a secret's user name and password, for the node itself to send to url, if the secret's owner allows a GET there.
func (s *Sandbox) Login(ctx context.Context, name, url string) (user, password string, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return "", "", err
	}
	secret, err := s.session.Secret(ctx, name)
	if err != nil {
		return "", "", err
	}
	login, err := secret.For(ctx, request)
	if err == nil && login.Scheme != vault.SchemeBasic {
		err = fault.New(fault.Invalid, "secret %q is no login; put it again with --scheme basic and its user name", name)
	}
	return login.Username, string(login.Value), err
}
