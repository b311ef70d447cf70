package cli

import (
	"context"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/spf13/cobra"

	"github.com/yurt-sandbox/yurt/internal/install"
)

func init() {
	registerTenantVerb(tenantCreateCommand)
	registerTenantVerb(tenantListCommand)
}

func tenantCreateCommand(a *App) *cobra.Command {
	var namespace string
	var how planFlags
	cmd := &cobra.Command{
		Use:   "create NAME",
		Short: "Set up a tenant in Nomad and Vault",
		Long: `Make the tenant's namespace, its Nomad and Vault policies, its Transit keys and its CA.
Running it again makes what is missing, and never brings back a key that was revoked.

It needs a management token in NOMAD_TOKEN, and the policy yurt-operator in Vault.`,
		Example: `  yurt tenant create acme
  yurt install --print pool | nomad job run -namespace acme -
  yurt key create --tenant acme ci`,
		Args: takes("NAME"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := how.check(); err != nil {
				return err
			}
			cluster, err := a.cluster(namespace)
			if err != nil {
				return err
			}
			steps, err := cluster.PlanTenant(cmd.Context(), args[0])
			switch {
			case err != nil:
				return err
			case how.json:
				return a.printJSON(map[string]any{"steps": steps})
			case how.plan:
				return a.printPlan(steps)
			}
			return a.applyPlan(cmd.Context(), steps, how.update)
		},
	}
	how.add(cmd)
	a.systemNamespaceFlag(cmd, &namespace)
	return cmd
}

func tenantListCommand(a *App) *cobra.Command {
	var namespace string
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List the tenants",
		Args:  takes(),
		RunE: a.withNomad(func(ctx context.Context, c *nomad.Client, _ []string) error {
			cluster := install.Cluster{Nomad: c, Namespace: namespace}
			// To a token without rights, Nomad shows an empty list and no error.
			if _, err := cluster.Settings(ctx); err != nil {
				return err
			}
			tenants, err := cluster.Tenants(ctx)
			if err != nil {
				return err
			}
			rows := [][]string{{"NAME", "CREATED"}}
			for _, tenant := range tenants {
				rows = append(rows, []string{tenant.Name, formatTime(tenant.CreatedAt)})
			}
			return a.show(asJSON, tenants, rows)
		}),
	}
	jsonFlag(cmd, &asJSON)
	a.systemNamespaceFlag(cmd, &namespace)
	return cmd
}
