package operator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/spf13/cobra"

	"github.com/yurt-sandbox/yurt/internal/cli/cmdline"
	"github.com/yurt-sandbox/yurt/internal/cli/format"
	"github.com/yurt-sandbox/yurt/internal/control/repair"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/tagindex"
)

func storeReconcileCommand(a *cmdline.App, where *storeAccess) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "reconcile",
		Short: "After a restore of Nomad, revoke API keys again and bring records up to date",
		Long: `Run this after 'nomad operator snapshot restore'. It revokes the API keys that had been
revoked since the backup, and brings each sandbox's record up to date with the store.
It prints each change, deletes no snapshot, and can be run again.`,
		RunE: withNomad(a, func(ctx context.Context, c *nomad.Client, _ []string) error {
			return where.eachTenant(ctx, c, func(tenant string, r *repair.Repair) error {
				keys, err := r.RevokeAgain(ctx)
				for _, key := range keys {
					fmt.Fprintf(a.Out, "%s: API key %s is revoked again\n", tenant, format.Printable(key.ID))
				}
				return errors.Join(err, r.UpdateRecords(ctx, func(id, done string) {
					fmt.Fprintf(a.Out, "%s: sandbox %s %s\n", tenant, id, format.Printable(done))
				}))
			})
		}),
	}
	where.tenantFlag(cmd)
	return cmd
}

func storeOrphansCommand(a *cmdline.App, where *storeAccess) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "orphans",
		Short: "List the sandboxes that are in the store, and have no record",
		Long: `List the sandboxes that have saved state and no record in Nomad, as after a restore or a
takeover. They are kept until they are adopted and killed. One that is not paused has
only snapshots: its node died, or it still runs and is about to be paused.`,
		RunE: withNomad(a, func(ctx context.Context, c *nomad.Client, _ []string) error {
			all := []repair.Orphan{}
			err := where.eachTenant(ctx, c, func(_ string, r *repair.Repair) error {
				orphans, err := r.Orphans(ctx)
				all = append(all, orphans...)
				return err
			})
			if err != nil && len(all) == 0 {
				return err
			}
			rows := [][]string{{"ID", "TENANT", "PAUSED", "SAVED", "POOL", "TEMPLATE"}}
			for _, o := range all {
				paused := map[bool]string{true: "yes", false: "no"}[o.Paused]
				rows = append(rows, []string{o.ID, o.Tenant, paused, format.Time(o.SavedAt), o.Pool, o.Template})
			}
			return cmp.Or(a.Show(all, rows), err)
		}),
	}
	where.tenantFlag(cmd)
	return a.JSONFlag(cmd)
}

func storeAdoptCommand(a *cmdline.App, where *storeAccess) *cobra.Command {
	var allPaused bool
	cmd := &cobra.Command{
		Use:   "adopt [ID...]",
		Short: "Give orphans a record again",
		Long: `Give orphans a record again, as paused sandboxes, and print their ids. Who made them is
not known any more, so only the tenant's admins see them, and their ports are private.
One that is not paused goes on from its last snapshot, and may reach no host until its
network policy is set again.`,
		Example: `  yurt store adopt --paused
  yurt store adopt i2c7w6m4q5xk3zr7d2hfa`,
		PreRunE: func(_ *cobra.Command, ids []string) error {
			if allPaused == (len(ids) > 0) {
				return cmdline.Usagef("give either the orphans' ids or --paused")
			}
			return nil
		},
		RunE: withNomad(a, func(ctx context.Context, c *nomad.Client, ids []string) error {
			missing := slices.Clone(ids)
			err := where.eachTenant(ctx, c, func(_ string, r *repair.Repair) error {
				orphans, err := r.Orphans(ctx)
				for _, o := range orphans {
					if !slices.Contains(ids, o.ID) && (!allPaused || !o.Paused) {
						continue
					}
					missing = slices.DeleteFunc(missing, func(id string) bool { return id == o.ID })
					if failure := r.Adopt(ctx, o.ID); failure != nil {
						err = errors.Join(err, failure)
					} else {
						fmt.Fprintln(a.Out, o.ID)
					}
				}
				return err
			})
			if err == nil && len(missing) > 0 {
				return fmt.Errorf("not an orphan: %s; `yurt store orphans` lists them", format.Some(missing))
			}
			return err
		}),
	}
	cmd.Flags().BoolVar(&allPaused, "paused", false, "adopt every orphan that is paused")
	where.tenantFlag(cmd)
	return cmd
}

func storeAdoptTemplatesCommand(a *cmdline.App, where *storeAccess) *cobra.Command {
	var dryRun bool
	cmd := &cobra.Command{
		Use:   "adopt-templates",
		Short: "After a restore of Nomad, set templates and snapshots' names as the store has them",
		Long: `Nomad has the tags and names that count, and the store has copies. This makes Nomad agree with
the copies, and prints each change. It takes the store's word, so if others may have written
there, check the output of --dry-run first. With --tenant it leaves the shared templates alone.`,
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
