package v1

import (
	"github.com/yurt-sandbox/yurt/api/internal/rest"
	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/internal/control/secrets"
	"github.com/yurt-sandbox/yurt/vault"
)

type secretAPI struct{ secrets *secrets.Service }

func (a secretAPI) put(c call, request model.SecretRequest) error {
	info, err := a.secrets.PutSecret(c.Context(), c.caller, c.PathValue("name"), vault.Value(request.Value), vault.Binding{
		Hosts:    request.Hosts,
		Methods:  request.Methods,
		Paths:    request.Paths,
		Scheme:   vault.Scheme(request.Scheme),
		Username: request.Username,
		Header:   request.Header,
		Param:    request.Param,
		Region:   request.Region,
		Service:  request.Service,
	})
	return c.reply(secretOf(info), err)
}

func (a secretAPI) get(c call) error {
	info, err := a.secrets.DescribeSecret(c.Context(), c.caller, c.PathValue("name"))
	return c.reply(secretOf(info), err)
}

func (a secretAPI) list(c call) error {
	infos, err := a.secrets.ListSecrets(c.Context(), c.caller)
	return c.reply(model.SecretList{Secrets: rest.Map(infos, secretOf)}, err)
}

func (a secretAPI) delete(c call) error {
	return c.reply(nil, a.secrets.DeleteSecret(c.Context(), c.caller, c.PathValue("name")))
}

func secretOf(info vault.SecretInfo) model.Secret {
	return model.Secret{
		Name:      info.Name,
		Version:   info.Version,
		Hosts:     orEmpty(info.Hosts),
		Methods:   info.Methods,
		Paths:     info.Paths,
		Scheme:    string(info.Scheme),
		Username:  info.Username,
		Header:    info.Header,
		Param:     info.Param,
		Region:    info.Region,
		Service:   info.Service,
		External:  info.External,
		CreatedAt: info.Created.UTC(),
		UpdatedAt: info.Updated.UTC(),
	}
}
