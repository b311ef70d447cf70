package cli

import (
	"cmp"
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/yurt-sandbox/yurt/vault"
)

// apiLogin is how `yurt api` gets into Vault.
type apiLogin struct {
	identityFile, jwtMount, kvMount, pkiMount string
}

func (l *apiLogin) flags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&l.identityFile, "vault-identity", "", "log in to Vault with the workload identity in `FILE`, in place of VAULT_TOKEN")
	mountFlags(cmd, &l.jwtMount, &l.kvMount, &l.pkiMount)
}

func mountFlags(cmd *cobra.Command, jwt, kv, pki *string) {
	flags := cmd.Flags()
	flags.StringVar(jwt, "vault-jwt-mount", "jwt-nomad", "the `PATH` of the auth method that trusts Nomad")
	flags.StringVar(kv, "vault-kv-mount", "secret", "the `PATH` of the KV version 2 engine that keeps secrets")
	flags.StringVar(pki, "vault-pki-mount", "yurt-link", "the `PATH` of the PKI engine for the link between API and nodes")
}

func (l *apiLogin) open(ctx context.Context, a *App) (*vault.API, error) {
	config := vault.Config{
		Address:   cmp.Or(a.Getenv("VAULT_ADDR"), "https://127.0.0.1:8200"),
		CACert:    a.Getenv("VAULT_CACERT"),
		Namespace: a.Getenv("VAULT_NAMESPACE"),
		JWTMount:  l.jwtMount, KVMount: l.kvMount, PKIMount: l.pkiMount,
	}
	if l.identityFile != "" {
		return vault.LoginAPI(ctx, config, l.identityFile)
	}
	token := a.Getenv("VAULT_TOKEN")
	if token == "" {
		return nil, errors.New("VAULT_TOKEN is not set; the API needs a token with the policy yurt-api, or --vault-identity")
	}
	return vault.NewAPI(config, token)
}
