package operator

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/spf13/cobra"

	"github.com/yurt-sandbox/yurt/internal/cli/cmdline"
	"github.com/yurt-sandbox/yurt/internal/cli/format"
	"github.com/yurt-sandbox/yurt/internal/control/auth"
)

func Key(a *cmdline.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "key",
		Short: "Make, list and revoke a tenant's API keys",
		Long: `Make, list and revoke a tenant's API keys. These verbs are an operator's: they read
NOMAD_ADDR and NOMAD_TOKEN, so no API key can make another.`,
	}
	cmd.AddCommand(keyCreateCommand(a), keyListCommand(a), keyRevokeCommand(a))
	return cmd
}

// namesFlag collects names, of which one value may have several with commas between them.
func namesFlag(names *[]string) cmdline.Flag {
	return cmdline.FuncFlag("NAME", func(text string) error {
		*names = slices.Compact(slices.Sorted(slices.Values(append(*names, strings.Split(text, ",")...))))
		return nil
	})
}

func keyCreateCommand(a *cmdline.App) *cobra.Command {
	var (
		tenant    string
		key       auth.Key
		lifetime  cmdline.DurationFlag
		noSecrets bool
	)
	cmd := &cobra.Command{
		Use:   "create NAME [flags]",
		Short: "Make an API key, and print it for the only time",
		Long: `Make an API key, and print it for the only time. A viewer lists and describes. A user
also makes and uses sandboxes and snapshots. An admin also changes secrets and templates.`,
		Example: `  yurt key create ops --tenant acme --role admin
  yurt key create agent --tenant acme --expires 30d --pool small --secret github --own`,
		PreRunE: func(*cobra.Command, []string) error {
			if noSecrets && key.Secrets != nil {
				return cmdline.Usagef("give --secret or --no-secrets, not both")
			} else if noSecrets {
				key.Secrets = []string{}
			}
			if err := key.Validate(); err != nil {
				return cmdline.Usagef("%w", err)
			}
			return nil
		},
		RunE: withNomad(a, func(ctx context.Context, c *nomad.Client, args []string) error {
			if key.Name = args[0]; lifetime != 0 {
				key.ExpiresAt = time.Now().Add(time.Duration(lifetime) + time.Second - 1).UTC().Truncate(time.Second)
			}
			if err := auth.CheckTenant(ctx, c, tenant); err != nil {
				return auth.AsOperator(err, tenant)
			}
			secret, made, err := auth.IssueKey(ctx, c, tenant, key)
			switch {
			case err != nil:
				return auth.AsOperator(err, tenant)
			case a.JSON:
				return a.PrintJSON(struct {
					auth.Key
					Tenant string `json:"tenant"`
					Secret string `json:"key"`
				}{made, tenant, secret})
			}
			a.Warnf("this is key %s of tenant %s, with the role %s; it is not shown again", made.ID, tenant, made.Role)
			_, err = fmt.Fprintln(a.Out, secret)
			return err
		}),
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	tenantFlag(a, cmd, &tenant)
	key.Role = auth.User
	flags.Var(cmdline.TextFlag("ROLE", (*string)(&key.Role)), "role", "viewer, user (the default) or admin")
	flags.Var(&lifetime, "expires", "refuse the key after this long, such as 12h or 90d")
	flags.Var(namesFlag(&key.Pools), "pool", "hold it to this pool (repeatable)")
	flags.Var(namesFlag(&key.Secrets), "secret", "hold it to this secret (repeatable)")
	flags.BoolVar(&noSecrets, "no-secrets", false, "let it use none of the tenant's secrets")
	flags.BoolVar(&key.Own, "own", false, "let it see only the sandboxes that it makes, and their snapshots")
	return a.JSONFlag(cmd)
}

func keyListCommand(a *cmdline.App) *cobra.Command {
	var tenant string
	cmd := &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List a tenant's API keys",
		RunE: withNomad(a, func(ctx context.Context, c *nomad.Client, _ []string) error {
			if err := auth.CheckTenant(ctx, c, tenant); err != nil {
				return auth.AsOperator(err, tenant)
			}
			keys, err := auth.ListKeys(ctx, c, tenant)
			if err != nil && len(keys) == 0 {
				return auth.AsOperator(err, tenant)
			}
			rows := [][]string{{"ID", "NAME", "ROLE", "POOLS", "SECRETS", "SANDBOXES", "CREATED", "EXPIRES"}}
			for i, key := range keys {
				keys[i].Role = key.Granted().Role
				rows = append(rows, []string{
					key.ID, format.OrDash(key.Name), string(keys[i].Role), format.Allowed(key.Pools), format.Allowed(key.Secrets),
					format.Own(key.Own), format.Time(key.CreatedAt), format.Expiry(key.ExpiresAt),
				})
			}
			return cmp.Or(a.Show(keys, rows), err)
		}),
	}
	tenantFlag(a, cmd, &tenant)
	return a.JSONFlag(cmd)
}

func keyRevokeCommand(a *cmdline.App) *cobra.Command {
	var tenant string
	cmd := &cobra.Command{
		Use:   "revoke ID...",
		Short: "Revoke API keys",
		Long: `Revoke API keys, by the ids that 'yurt key list' and the audit log show.
Their sandboxes run on until their timeouts, and traffic does not wake the paused ones.`,
		RunE: withNomad(a, func(ctx context.Context, c *nomad.Client, ids []string) error {
			return a.Each(ids, func(id string) error {
				return auth.AsOperator(auth.RevokeKeyByID(ctx, c, tenant, id), tenant)
			})
		}),
	}
	tenantFlag(a, cmd, &tenant)
	return cmd
}
