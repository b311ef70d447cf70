package operator

import (
	"context"
	"errors"
	"fmt"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/spf13/cobra"

	"github.com/yurt-sandbox/yurt/internal/cli/cmdline"
	"github.com/yurt-sandbox/yurt/internal/control"
	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/control/installation"
	"github.com/yurt-sandbox/yurt/internal/control/repair"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/install"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/snapshot/bucket"
)

// storeAccess opens the store that the flags of a `yurt store` command name.
type storeAccess struct {
	app                 *cmdline.App
	location, namespace string
	tenant              string // all that are in the store, if empty
}

func Store(a *cmdline.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "store",
		Short: "Take a snapshot store over, and recover what Nomad has forgotten",
		Long: `These verbs are an operator's: they read the NOMAD_* variables, and reach the store
themselves. It is the one that 'yurt install' was given, or --store. For S3 they take the
AWS_* variables or, with credentials=vault, the VAULT_* variables.`,
	}
	for _, build := range []func(*cmdline.App, *storeAccess) *cobra.Command{storeTakeOverCommand, storeReconcileCommand, storeOrphansCommand, storeAdoptCommand, storeAdoptTemplatesCommand} {
		where := storeAccess{app: a}
		verb := build(a, &where)
		verb.Flags().StringVar(&where.location, "store", "", "the store's `LOCATION`; by default the installation's")
		SystemNamespaceFlag(a, verb, &where.namespace)
		cmd.AddCommand(verb)
	}
	return cmd
}

func storeTakeOverCommand(a *cmdline.App, where *storeAccess) *cobra.Command {
	return &cobra.Command{
		Use:   "take-over INSTALLATION",
		Short: "Give the store to the installation that has refused it",
		Long: `Give the store to an installation, by the id that its API printed when it refused the store.
The one that had it can no longer change or delete anything there, nor resume a sandbox, and
its replicas do not start again. Its paused sandboxes are kept, as 'yurt store orphans' shows.`,
		Example: `  yurt store take-over 3f9a61c07be2d845 --store /srv/yurt/store`,
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, id := cmd.Context(), args[0]
			if !installation.ValidID(id) {
				return cmdline.Usagef("%.40q is not an installation's id: that has 16 hex digits, and is in the error of the API that refused the store", id)
			}
			store, err := where.open(ctx)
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
				a.Warnf("it was installation %s's; the same command with that id gives it back", before)
			}
			_, err = fmt.Fprintf(a.Out, "The store belongs to installation %s.\n", id)
			return err
		},
	}
}

// open needs neither Nomad nor Vault if it is given a location that has no credentials in Vault.
func (s *storeAccess) open(ctx context.Context) (*snapshot.Store, error) {
	if s.location == "" {
		client, err := NomadClient(s.app)
		var settings install.Settings
		if err == nil {
			settings, err = install.Cluster{Nomad: client, Namespace: s.namespace}.Settings(ctx)
		}
		if err != nil {
			return nil, fmt.Errorf("give --store, since the installation's store cannot be looked up: %w", err)
		}
		s.location = settings.Store
	}
	objects, err := bucket.OpenWith(ctx, s.location, func(ctx context.Context) (bucket.Keys, error) {
		cluster, err := NewCluster(s.app, s.namespace)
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

// openOwn opens the store, and fails if it is another installation's.
func (s *storeAccess) openOwn(ctx context.Context, c *nomad.Client) (*installation.Installation, error) {
	store, err := s.open(ctx)
	if err != nil {
		return nil, err
	}
	own := &installation.Installation{Nomad: c, Namespace: s.namespace, Store: store}
	return own, explainRefusal(own.CheckOwner(ctx), s.namespace)
}

// eachTenant calls visit for the tenant of --tenant, or else for all that are in the store. It goes on past a failure.
func (s *storeAccess) eachTenant(ctx context.Context, c *nomad.Client, visit func(tenant string, r *repair.Repair) error) error {
	own, err := s.openOwn(ctx, c)
	if err != nil {
		return err
	}
	tenants := []string{s.tenant}
	if s.tenant == "" {
		if tenants, err = own.Store.Tenants(ctx); err != nil {
			return err
		}
	}
	return s.app.Each(tenants, func(tenant string) error {
		err := auth.CheckTenant(ctx, c, tenant)
		if s.tenant == "" && fault.CodeOf(err) == fault.NotFound {
			s.app.Warnf("the store has data of tenant %q, which Nomad lacks; `yurt tenant create %s` brings it back", tenant, tenant)
			return nil
		} else if err == nil {
			err = visit(tenant, control.NewRepair(own, tenant))
		}
		return explainRefusal(err, tenant)
	})
}

func (s *storeAccess) tenantFlag(cmd *cobra.Command) {
	cmd.Flags().Var(cmdline.TextFlag("TENANT", &s.tenant), "tenant", "only this tenant; by default all that are in the store")
}

func explainRefusal(err error, namespace string) error {
	if RefusedByNomad(err) {
		return fmt.Errorf("Nomad refused NOMAD_TOKEN in namespace %q; use a management token, or one with the role yurt-operator", namespace)
	}
	return err
}
