package operator

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/yurt-sandbox/yurt/internal/cli/cmdline"
	"github.com/yurt-sandbox/yurt/internal/cli/format"
	"github.com/yurt-sandbox/yurt/vault"
)

func Vault(a *cmdline.App) *cobra.Command {
	cmd := &cobra.Command{Use: "vault", Short: "Clean up after yurt in Vault"}
	cmd.AddCommand(pruneEntitiesCommand(a))
	return cmd
}

func pruneEntitiesCommand(a *cmdline.App) *cobra.Command {
	var jwtMount string
	var dryRun bool
	cmd := &cobra.Command{
		Use:   "prune-entities",
		Short: "Delete the entities that an earlier release left for each sandbox",
		Long: `Delete the entities whose every alias is a sandbox's identity on the auth method that
trusts Nomad. Run "yurt install --update" first, or sandboxes will make them again.

It reads the VAULT_* variables and needs no Nomad, so a tenant can run it on its own Vault.
The token must read sys/auth, list identity/entity/id and update identity/entity/batch-delete.`,
		Example: `  yurt vault prune-entities --dry-run
  yurt vault prune-entities`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			config, token, err := vaultLogin(a)
			if err != nil {
				return err
			}
			config.JWTMount = jwtMount
			admin, err := vault.NewAdmin(config, token)
			if err != nil {
				return err
			}
			left, err := admin.LeftEntities(cmd.Context())
			if err != nil {
				return err
			}
			if dryRun {
				return printEntities(a, left)
			}
			deleted, err := admin.DeleteEntities(cmd.Context(), left)
			fmt.Fprintf(a.Out, "Deleted %d of %d entities.\n", deleted, len(left))
			return err
		},
	}
	cmd.Flags().StringVar(&jwtMount, "vault-jwt-mount", "jwt-nomad", "the `PATH` of the auth method that trusts Nomad")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "list what would be deleted, and change nothing")
	return cmd
}

func printEntities(a *cmdline.App, entities []vault.Entity) error {
	rows := [][]string{{"ENTITY", "ALIAS"}}
	for _, entity := range entities {
		for _, alias := range entity.Aliases {
			rows = append(rows, []string{entity.ID, alias})
		}
	}
	if err := format.WriteTable(a.Out, rows); err != nil {
		return err
	}
	_, err := fmt.Fprintf(a.Out, "Without --dry-run, %d entities would be deleted.\n", len(entities))
	return err
}
