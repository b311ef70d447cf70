package cli

import (
	"cmp"
	"context"
	"fmt"
	"strconv"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/spf13/cobra"
)

// nomadClient returns the client of an operator's verb, from the variables that the nomad command reads.
// It has no namespace: every call names its own.
func (a *App) nomadClient() (*nomad.Client, error) {
	if a.Getenv("NOMAD_ADDR") == "" {
		return nil, fmt.Errorf("NOMAD_ADDR is not set, and this verb talks to Nomad.\n%s", startHint)
	}
	insecure, err := strconv.ParseBool(cmp.Or(a.Getenv("NOMAD_SKIP_VERIFY"), "false"))
	if err != nil {
		return nil, fmt.Errorf("NOMAD_SKIP_VERIFY: %w", err)
	}
	client, err := nomad.NewClient(&nomad.Config{
		Address:  a.Getenv("NOMAD_ADDR"),
		Region:   a.Getenv("NOMAD_REGION"),
		SecretID: a.Getenv("NOMAD_TOKEN"),
		HttpAuth: nomad.DefaultConfig().HttpAuth,
		TLSConfig: &nomad.TLSConfig{
			CACert:        a.Getenv("NOMAD_CACERT"),
			CAPath:        a.Getenv("NOMAD_CAPATH"),
			ClientCert:    a.Getenv("NOMAD_CLIENT_CERT"),
			ClientKey:     a.Getenv("NOMAD_CLIENT_KEY"),
			TLSServerName: a.Getenv("NOMAD_TLS_SERVER_NAME"),
			Insecure:      insecure,
		},
	})
	if err != nil {
		return nil, fmt.Errorf("check the NOMAD_* variables: %w", err)
	}
	return client, nil
}

// withNomad makes the body of a verb that calls Nomad.
func (a *App) withNomad(run func(ctx context.Context, c *nomad.Client, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		c, err := a.nomadClient()
		if err != nil {
			return err
		}
		return run(cmd.Context(), c, args)
	}
}

// tenantFlag adds --tenant to an operator's verb that concerns one tenant.
func (a *App) tenantFlag(cmd *cobra.Command, tenant *string) {
	*tenant = cmp.Or(a.Getenv("NOMAD_NAMESPACE"), nomad.DefaultNamespace)
	cmd.Flags().Var(textFlag("TENANT", tenant), "tenant", `the tenant; by default NOMAD_NAMESPACE, or "default"`)
}
