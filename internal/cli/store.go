package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/yurt-sandbox/yurt/internal/control/installation"
	"github.com/yurt-sandbox/yurt/internal/install"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/snapshot/bucket"
)

func init() { register(groupOperate, storeCommand) }

// storeFlags say where an operator's verb finds the store.
type storeFlags struct{ location, namespace string }

func storeCommand(a *App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "store",
		Short: "Take a snapshot store over, and recover what Nomad has forgotten",
		Long: `These verbs are an operator's: they read the NOMAD_* variables, and reach the store
themselves. It is the one that 'yurt install' was given, or --store. For S3 they take the
AWS_* variables or, with credentials=vault, the VAULT_* variables.`,
	}
	for _, build := range []func(*App, *storeFlags) *cobra.Command{storeTakeOverCommand, storeReconcileCommand, storeOrphansCommand, storeAdoptCommand, storeAdoptTemplatesCommand} {
		var where storeFlags
		verb := build(a, &where)
		verb.Flags().StringVar(&where.location, "store", "", "the store's `LOCATION`; by default the installation's")
		a.systemNamespaceFlag(verb, &where.namespace)
		cmd.AddCommand(verb)
	}
	return cmd
}

// openStore needs neither Nomad nor Vault if it is given a location that has no credentials in Vault.
func (a *App) openStore(ctx context.Context, where storeFlags) (*snapshot.Store, error) {
	if where.location == "" {
		client, err := a.nomadClient()
		var settings install.Settings
		if err == nil {
			settings, err = install.Cluster{Nomad: client, Namespace: where.namespace}.Settings(ctx)
		}
		if err != nil {
			return nil, fmt.Errorf("give --store, since the installation's store cannot be looked up: %w", err)
		}
		where.location = settings.Store
	}
	objects, err := bucket.OpenWith(ctx, where.location, func(ctx context.Context) (bucket.Keys, error) {
		cluster, err := a.cluster(where.namespace)
		if err != nil {
			return bucket.Keys{}, err
		}
		settings, err := cluster.Settings(ctx)
		if err != nil {
			return bucket.Keys{}, err
		}
		admin, err := cluster.Admin(settings)
		if err != nil {
			return bucket.Keys{}, err
		}
		return admin.StoreKeys(ctx)
	})
	if err != nil {
		return nil, err
	}
	return snapshot.New(objects), nil
}

func storeTakeOverCommand(a *App, where *storeFlags) *cobra.Command {
	return &cobra.Command{
		Use:   "take-over INSTALLATION",
		Short: "Give the store to the installation that has refused it",
		Long: `Give the store to an installation, by the id that its API printed when it refused the store.
The one that had it can no longer change or delete anything there, nor resume a sandbox, and
its replicas do not start again. Its paused sandboxes are kept, as 'yurt store orphans' shows.`,
		Example: `  yurt store take-over 3f9a61c07be2d845 --store /srv/yurt/store`,
		Args:    takes("INSTALLATION"),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, id := cmd.Context(), args[0]
			if !installation.ValidID(id) {
				return usagef("%.40q is not an installation's id: that has 16 hex digits, and is in the error of the API that refused the store", id)
			}
			store, err := a.openStore(ctx, *where)
			if err != nil {
				return err
			}
			before, unreadable := store.Installation(ctx)
			if before == "" && unreadable == nil {
				// An empty store is never refused, so this is a mistyped location or a missing mount.
				tenants, err := store.Tenants(ctx)
				builds, failure := store.Shared().Builds.Records(ctx)
				if err = errors.Join(err, failure); err != nil {
					return err
				} else if len(tenants)+len(builds) == 0 {
					return errors.New("there is nothing in that store; check --store, and that it is mounted")
				}
			}
			if err := store.SetInstallation(ctx, id); err != nil {
				return err
			}
			if before != "" && before != id {
				a.warnf("it was installation %s's; the same command with that id gives it back", before)
			}
			_, err = fmt.Fprintf(a.Out, "The store belongs to installation %s.\n", id)
			return err
		},
	}
}
