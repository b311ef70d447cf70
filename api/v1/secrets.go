package v1

import (
	"net/http"

	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/vault"
)

func (s *server) PutSecret(w http.ResponseWriter, r *http.Request, name string) {
	var request model.SecretRequest
	if !readJSON(w, r, &request) {
		return
	}
	info, err := s.plane.Secrets.PutSecret(r.Context(), caller(r), name, vault.Value(request.Value), vault.Binding{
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
	reply(w, r, secretOf(info), err)
}

func (s *server) GetSecret(w http.ResponseWriter, r *http.Request, name string) {
	info, err := s.plane.Secrets.DescribeSecret(r.Context(), caller(r), name)
	reply(w, r, secretOf(info), err)
}

func (s *server) ListSecrets(w http.ResponseWriter, r *http.Request) {
	infos, err := s.plane.Secrets.ListSecrets(r.Context(), caller(r))
	reply(w, r, model.SecretList{Secrets: convert(infos, secretOf)}, err)
}

func (s *server) DeleteSecret(w http.ResponseWriter, r *http.Request, name string) {
	reply(w, r, nil, s.plane.Secrets.DeleteSecret(r.Context(), caller(r), name))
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
