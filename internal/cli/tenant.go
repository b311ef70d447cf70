package cli

import "github.com/spf13/cobra"

func init() { register(groupOperate, tenantCommand) }

var tenantVerbs []func(*App) *cobra.Command

// registerTenantVerb adds a verb below `yurt tenant`. Call it from an init function.
func registerTenantVerb(build func(*App) *cobra.Command) { tenantVerbs = append(tenantVerbs, build) }

func tenantCommand(a *App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "tenant",
		Short: "Set up tenants, limit them and see what they use",
		Long: `A tenant is a Nomad namespace with its own API keys, pools, secrets and snapshots.
These verbs are an operator's: they read NOMAD_ADDR and NOMAD_TOKEN, and not YURT_TOKEN.`,
	}
	for _, build := range tenantVerbs {
		cmd.AddCommand(build(a))
	}
	return cmd
}
