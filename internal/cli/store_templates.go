package cli

import (
	"context"
	"errors"
	"fmt"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/spf13/cobra"

	"github.com/yurt-sandbox/yurt/internal/control/repair"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/tagindex"
)

func storeAdoptTemplatesCommand(a *App, where *storeFlags) *cobra.Command {
	var only string
	var dryRun bool
	cmd := &cobra.Command{
		Use:   "adopt-templates",
		Short: "After a restore of Nomad, set templates and snapshots' names as the store has them",
		Long: `Nomad has the tags and names that count, and the store has copies. This makes Nomad agree with
the copies, and prints each change. It takes the store's word, so if others may have written
there, check the output of --dry-run first. With --tenant it leaves the shared templates alone.`,
		Args: takes(),
		RunE: a.withNomad(func(ctx context.Context, c *nomad.Client, _ []string) error {
			own, err := a.ownStore(ctx, c, *where)
			if err != nil {
				return err
			}
			index := tagindex.New(c, where.namespace)
			adopt := func(owner string, scope tagindex.Scope, shelf *snapshot.Repository) error {
				changes, err := scope.Changes(ctx, shelf)
				for i := 0; err == nil && i < len(changes); i++ {
					if !dryRun {
						err = changes[i].Apply(ctx)
					}
					if err == nil {
						fmt.Fprintf(a.Out, "%s: %s\n", owner, printable(changes[i].Text))
					}
				}
				return err
			}
			err = a.eachTenant(ctx, c, *where, only, func(tenant string, _ *repair.Repair) error {
				return adopt(tenant, index.Of(tenant, false), own.Store.Repository(tenant))
			})
			if only == "" {
				err = errors.Join(err, explainRefusal(adopt("shared templates", index.Of("", true), own.Store.Shared()), where.namespace))
			}
			return err
		}),
	}
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "print the changes, and make none")
	onlyTenantFlag(cmd, &only)
	return cmd
}
