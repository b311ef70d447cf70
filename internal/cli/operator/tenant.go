package operator

import (
	"context"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/spf13/cobra"

	"github.com/yurt-sandbox/yurt/internal/cli/cmdline"
	"github.com/yurt-sandbox/yurt/internal/cli/format"
	"github.com/yurt-sandbox/yurt/internal/install"
)

func Tenant(a *cmdline.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "tenant",
		Short: "Set up tenants, limit them and see what they use",
		Long: `A tenant is a Nomad namespace with its own API keys, pools, secrets and snapshots.
These verbs are an operator's: they read NOMAD_ADDR and NOMAD_TOKEN, and not YURT_TOKEN.`,
	}
	cmd.AddCommand(tenantCreateCommand(a), tenantListCommand(a), tenantLimitsCommand(a), usageCommand(a))
	return cmd
}

func tenantCreateCommand(a *cmdline.App) *cobra.Command {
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
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := how.check(); err != nil {
				return err
			}
			cluster, err := NewCluster(a, namespace)
			if err != nil {
				return err
			}
			steps, err := cluster.PlanTenant(cmd.Context(), args[0])
			switch {
			case err != nil:
				return err
			case how.json:
				return a.PrintJSON(map[string]any{"steps": steps})
			case how.plan:
				return printPlan(a, steps)
			}
			return applyPlan(cmd.Context(), a, steps, how.update)
		},
	}
	how.add(cmd)
	SystemNamespaceFlag(a, cmd, &namespace)
	return cmd
}

func tenantListCommand(a *cmdline.App) *cobra.Command {
	var namespace string
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List the tenants",
		RunE: withNomad(a, func(ctx context.Context, c *nomad.Client, _ []string) error {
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
				rows = append(rows, []string{tenant.Name, format.Time(tenant.CreatedAt)})
			}
			return a.Show(tenants, rows)
		}),
	}
	SystemNamespaceFlag(a, cmd, &namespace)
	return a.JSONFlag(cmd)
}
