package operator

import (
	"context"
	"errors"
	"fmt"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/spf13/cobra"

	"github.com/yurt-sandbox/yurt/internal/cli/cmdline"
	"github.com/yurt-sandbox/yurt/internal/cli/format"
	"github.com/yurt-sandbox/yurt/internal/control/repair"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/tagindex"
)

func storeAdoptTemplatesCommand(a *cmdline.App, where *storeAccess) *cobra.Command {
	var dryRun bool
	cmd := &cobra.Command{
		Use:   "adopt-templates",
		Short: "After a restore of Nomad, set templates and snapshots' names as the store has them",
		Long: `Nomad has the tags and names that count, and the store has copies. This makes Nomad agree with
the copies, and prints each change. It takes the store's word, so if others may have written
there, check the output of --dry-run first. With --tenant it leaves the shared templates alone.`,
		Args: cmdline.Takes(),
		RunE: withNomad(a, func(ctx context.Context, c *nomad.Client, _ []string) error {
			own, err := where.openOwn(ctx, c)
			if err != nil {
				return err
			}
			index := tagindex.New(c, where.namespace)
			adopt := func(owner string, scope tagindex.Scope, repo *snapshot.Repository) error {
				changes, err := scope.Changes(ctx, repo)
				for i := 0; err == nil && i < len(changes); i++ {
					if !dryRun {
						err = changes[i].Apply(ctx)
					}
					if err == nil {
						fmt.Fprintf(a.Out, "%s: %s\n", owner, format.Printable(changes[i].Text))
					}
				}
				return err
			}
			err = where.eachTenant(ctx, c, func(tenant string, _ *repair.Repair) error {
				return adopt(tenant, index.Of(tenant, false), own.Store.Repository(tenant))
			})
			if where.tenant == "" {
				err = errors.Join(err, explainRefusal(adopt("shared templates", index.Of("", true), own.Store.Shared()), where.namespace))
			}
			return err
		}),
	}
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "print the changes, and make none")
	where.tenantFlag(cmd)
	return cmd
}
