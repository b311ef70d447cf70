package e2b

import (
	"net/http"
	"time"

	"github.com/yurt-sandbox/yurt/api/internal/rest"
	"github.com/yurt-sandbox/yurt/internal/control/secrets"
	"github.com/yurt-sandbox/yurt/vault"
)

// secretAPI serves E2B's secrets, each of which belongs to the API key that made it.
type secretAPI struct{ secrets *secrets.Service }

type secretRequest struct {
	Name       string            `json:"name"`
	Value      vault.Value       `json:"value"`
	Metadata   map[string]string `json:"metadata"`
	Randomized bool              `json:"randomizedPlaceholder"`
}

type secret struct {
	ID          string            `json:"secretID"`
	Name        string            `json:"name"`
	Version     int               `json:"currentVersion"`
	Metadata    map[string]string `json:"metadata"`
	CreatedAt   time.Time         `json:"createdAt"`
	UpdatedAt   time.Time         `json:"updatedAt"`
	Randomized  bool              `json:"randomizedPlaceholder"`
	Placeholder string            `json:"placeholder,omitempty"`
}

func secretOf(info vault.KeySecretInfo) secret {
	return secret{
		ID: info.ID, Name: info.Name, Version: info.Version, Metadata: info.Metadata,
		CreatedAt: timestamp(info.Created), UpdatedAt: timestamp(info.Updated), Placeholder: "${e2b.secrets." + info.Name + "}",
	}
}

func (a secretAPI) create(c call, body secretRequest) error {
	if body.Randomized {
		return unsupported("randomized placeholders; a secret can be used only with the API key that made it")
	}
	info, err := a.secrets.CreateKeySecret(c.Context(), c.caller, body.Name, body.Value, body.Metadata)
	return c.reply(http.StatusCreated, secretOf(info), err)
}

func (a secretAPI) update(c call, body secretRequest) error {
	info, err := a.secrets.UpdateKeySecret(c.Context(), c.caller, c.id(), body.Value, body.Metadata)
	return c.reply(http.StatusOK, secretOf(info), err)
}

func (a secretAPI) get(c call) error {
	info, err := a.secrets.DescribeKeySecret(c.Context(), c.caller, c.id())
	body := secretOf(info)
	if c.URL.Query().Get("includePlaceholder") == "false" {
		body.Placeholder = ""
	}
	return c.reply(http.StatusOK, body, err)
}

func (a secretAPI) list(c call) error {
	all, err := a.secrets.ListKeySecrets(c.Context(), c.caller)
	return replyWithPage(c, rest.Map(all, secretOf), func(s secret) string { return s.Name }, err)
}

func (a secretAPI) delete(c call) error {
	return c.done(a.secrets.DeleteKeySecret(c.Context(), c.caller, c.id()))
}
