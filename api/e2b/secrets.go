package e2b

import (
	"net/http"
	"time"

	"github.com/yurt-sandbox/yurt/vault"
)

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

func (a *adapter) createSecret(c call) error {
	var body secretRequest
	if err := c.decode(&body); err != nil {
		return err
	}
	if body.Randomized {
		return unsupported("randomized placeholders; a secret can be used only with the API key that made it")
	}
	info, err := a.Secrets.CreateKeySecret(c.Context(), c.caller, body.Name, body.Value, body.Metadata)
	if err != nil {
		return err
	}
	return c.reply(http.StatusCreated, secretOf(info))
}

func (a *adapter) updateSecret(c call) error {
	var body secretRequest
	if err := c.decode(&body); err != nil {
		return err
	}
	info, err := a.Secrets.UpdateKeySecret(c.Context(), c.caller, c.PathValue("id"), body.Value, body.Metadata)
	if err != nil {
		return err
	}
	return c.reply(http.StatusOK, secretOf(info))
}

func (a *adapter) getSecret(c call) error {
	info, err := a.Secrets.DescribeKeySecret(c.Context(), c.caller, c.PathValue("id"))
	if err != nil {
		return err
	}
	body := secretOf(info)
	if c.URL.Query().Get("includePlaceholder") == "false" {
		body.Placeholder = ""
	}
	return c.reply(http.StatusOK, body)
}

func (a *adapter) listSecrets(c call) error {
	all, err := a.Secrets.ListKeySecrets(c.Context(), c.caller)
	if err != nil {
		return err
	}
	return replyWithPage(c, convert(all, secretOf), func(s secret) string { return s.Name })
}

func (a *adapter) deleteSecret(c call) error {
	return c.done(a.Secrets.DeleteKeySecret(c.Context(), c.caller, c.PathValue("id")))
}
