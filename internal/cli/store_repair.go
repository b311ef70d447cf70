package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/spf13/cobra"

	"github.com/yurt-sandbox/yurt/internal/control"
	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/control/installation"
	"github.com/yurt-sandbox/yurt/internal/control/repair"
	"github.com/yurt-sandbox/yurt/internal/fault"
)

// ownStore opens the store, and fails if it is another installation's.
func (a *App) ownStore(ctx context.Context, c *nomad.Client, where storeFlags) (*installation.Installation, error) {
	store, err := a.openStore(ctx, where)
	if err != nil {
		return nil, err
	}
	own := &installation.Installation{Nomad: c, Namespace: where.namespace, Store: store}
	return own, explainRefusal(own.CheckOwner(ctx), where.namespace)
}

// eachTenant calls visit for one tenant or, given none, for all that are in the store. It goes on past a failure.
func (a *App) eachTenant(ctx context.Context, c *nomad.Client, where storeFlags, only string, visit func(tenant string, r *repair.Repair) error) error {
	own, err := a.ownStore(ctx, c, where)
	if err != nil {
		return err
	}
	tenants := []string{only}
	if only == "" {
		if tenants, err = own.Store.Tenants(ctx); err != nil {
			return err
		}
	}
	return a.each(tenants, func(tenant string) error {
		err := auth.CheckTenant(ctx, c, tenant)
		if only == "" && fault.CodeOf(err) == fault.NotFound {
			a.warnf("the store has data of tenant %q, which Nomad lacks; `yurt tenant create %s` brings it back", tenant, tenant)
			return nil
		} else if err == nil {
			err = visit(tenant, control.NewRepair(own, tenant))
		}
		return explainRefusal(err, tenant)
	})
}

func explainRefusal(err error, namespace string) error {
	if refusedByNomad(err) {
		return fmt.Errorf("Nomad refused NOMAD_TOKEN in namespace %q; use a management token, or one with the role yurt-operator", namespace)
	}
	return err
}

func onlyTenantFlag(cmd *cobra.Command, tenant *string) {
	cmd.Flags().Var(textFlag("TENANT", tenant), "tenant", "only this tenant; by default all that are in the store")
}

func storeReconcileCommand(a *App, where *storeFlags) *cobra.Command {
	var only string
	cmd := &cobra.Command{
		Use:   "reconcile",
		Short: "After a restore of Nomad, revoke API keys again and bring records up to date",
		Long: `Run this after 'nomad operator snapshot restore'. It revokes the API keys that had been
revoked since the backup, and brings each sandbox's record up to date with the store.
It prints each change, deletes no snapshot, and can be run again.`,
		Args: takes(),
		RunE: a.withNomad(func(ctx context.Context, c *nomad.Client, _ []string) error {
			return a.eachTenant(ctx, c, *where, only, func(tenant string, r *repair.Repair) error {
				keys, err := r.RevokeAgain(ctx)
				for _, key := range keys {
					fmt.Fprintf(a.Out, "%s: API key %s is revoked again\n", tenant, printable(key.ID))
				}
				return errors.Join(err, r.UpdateRecords(ctx, func(id, done string) {
					fmt.Fprintf(a.Out, "%s: sandbox %s %s\n", tenant, id, printable(done))
				}))
			})
		}),
	}
	onlyTenantFlag(cmd, &only)
	return cmd
}

func storeOrphansCommand(a *App, where *storeFlags) *cobra.Command {
	var only string
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "orphans",
		Short: "List the sandboxes that are in the store, and have no record",
		Long: `List the sandboxes that have saved state and no record in Nomad, as after a restore or a
takeover. They are kept until they are adopted and killed. One that is not paused has
only snapshots: its node died, or it still runs and is about to be paused.`,
		Args: takes(),
		RunE: a.withNomad(func(ctx context.Context, c *nomad.Client, _ []string) error {
			all := []repair.Orphan{}
			err := a.eachTenant(ctx, c, *where, only, func(_ string, r *repair.Repair) error {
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
				rows = append(rows, []string{o.ID, o.Tenant, paused, formatTime(o.SavedAt), o.Pool, o.Template})
			}
			return cmp.Or(a.show(asJSON, all, rows), err)
		}),
	}
	onlyTenantFlag(cmd, &only)
	jsonFlag(cmd, &asJSON)
	return cmd
}

func storeAdoptCommand(a *App, where *storeFlags) *cobra.Command {
	var only string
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
		Args: takes("[ID...]"),
		PreRunE: func(_ *cobra.Command, ids []string) error {
			if allPaused == (len(ids) > 0) {
				return usagef("give either the orphans' ids or --paused")
			}
			return nil
		},
		RunE: a.withNomad(func(ctx context.Context, c *nomad.Client, ids []string) error {
			missing := slices.Clone(ids)
			err := a.eachTenant(ctx, c, *where, only, func(_ string, r *repair.Repair) error {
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
				return fmt.Errorf("not an orphan: %s; `yurt store orphans` lists them", some(missing))
			}
			return err
		}),
	}
	cmd.Flags().BoolVar(&allPaused, "paused", false, "adopt every orphan that is paused")
	onlyTenantFlag(cmd, &only)
	return cmd
}
