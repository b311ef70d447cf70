package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/spf13/cobra"

	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/internal/control/auth"
)

func init() { register(groupOperate, keyCommand) }

func keyCommand(a *App) *cobra.Command {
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
func namesFlag(names *[]string) funcFlag {
	return funcFlag{"NAME", func(text string) error {
		*names = slices.Compact(slices.Sorted(slices.Values(append(*names, strings.Split(text, ",")...))))
		return nil
	}}
}

func keyCreateCommand(a *App) *cobra.Command {
	var (
		tenant            string
		key               auth.Key
		lifetime          durationFlag
		noSecrets, asJSON bool
	)
	cmd := &cobra.Command{
		Use:   "create NAME [flags]",
		Short: "Make an API key, and print it for the only time",
		Long: `Make an API key, and print it for the only time. A viewer lists and describes. A user
also makes and uses sandboxes and snapshots. An admin also changes secrets and templates.`,
		Example: `  yurt key create ops --tenant acme --role admin
  yurt key create agent --tenant acme --expires 30d --pool small --secret github --own`,
		Args: takes("NAME"),
		PreRunE: func(*cobra.Command, []string) error {
			if noSecrets && key.Secrets != nil {
				return usagef("give --secret or --no-secrets, not both")
			} else if noSecrets {
				key.Secrets = []string{}
			}
			if err := key.Validate(); err != nil {
				return usageError{err}
			}
			return nil
		},
		RunE: a.withNomad(func(ctx context.Context, c *nomad.Client, args []string) error {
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
			case asJSON:
				return a.printJSON(struct {
					auth.Key
					Tenant string `json:"tenant"`
					Secret string `json:"key"`
				}{made, tenant, secret})
			}
			a.warnf("this is key %s of tenant %s, with the role %s; it is not shown again", made.ID, tenant, made.Role)
			_, err = fmt.Fprintln(a.Out, secret)
			return err
		}),
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	a.tenantFlag(cmd, &tenant)
	key.Role = auth.User
	flags.Var(textFlag("ROLE", (*string)(&key.Role)), "role", "viewer, user (the default) or admin")
	flags.Var(&lifetime, "expires", "refuse the key after this long, such as 12h or 90d")
	flags.Var(namesFlag(&key.Pools), "pool", "hold it to this pool (repeatable)")
	flags.Var(namesFlag(&key.Secrets), "secret", "hold it to this secret (repeatable)")
	flags.BoolVar(&noSecrets, "no-secrets", false, "let it use none of the tenant's secrets")
	flags.BoolVar(&key.Own, "own", false, "let it see only the sandboxes that it makes, and their snapshots")
	jsonFlag(cmd, &asJSON)
	return cmd
}

func keyListCommand(a *App) *cobra.Command {
	var tenant string
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List a tenant's API keys",
		Args:    takes(),
		RunE: a.withNomad(func(ctx context.Context, c *nomad.Client, _ []string) error {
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
					key.ID, orDash(key.Name), string(keys[i].Role), formatHeld(key.Pools), formatHeld(key.Secrets),
					formatOwn(key.Own), formatTime(key.CreatedAt), formatExpiry(key.ExpiresAt),
				})
			}
			return cmp.Or(a.show(asJSON, keys, rows), err)
		}),
	}
	a.tenantFlag(cmd, &tenant)
	jsonFlag(cmd, &asJSON)
	return cmd
}

func keyRevokeCommand(a *App) *cobra.Command {
	var tenant string
	cmd := &cobra.Command{
		Use:   "revoke ID...",
		Short: "Revoke API keys",
		Long: `Revoke API keys, by the ids that 'yurt key list' and the audit log show.
Their sandboxes run on until their timeouts, and traffic does not wake the paused ones.`,
		Args: takes("ID..."),
		RunE: a.withNomad(func(ctx context.Context, c *nomad.Client, ids []string) error {
			return a.each(ids, func(id string) error {
				return auth.AsOperator(auth.RevokeKeyByID(ctx, c, tenant, id), tenant)
			})
		}),
	}
	a.tenantFlag(cmd, &tenant)
	return cmd
}

func callerRows(c model.Caller) [][]string {
	rows := [][]string{{"Tenant", c.Tenant}, {"Key", c.KeyID}}
	if c.Role == "" { // an older API
		return rows
	}
	return append(rows, [][]string{
		{"Name", orDash(c.KeyName)}, {"Role", c.Role}, {"Pools", formatHeld(c.Pools)}, {"Secrets", formatHeld(c.Secrets)},
		{"Sandboxes", formatOwn(c.Own)}, {"Expires", formatExpiry(c.ExpiresAt)},
	}...)
}

func formatHeld(names []string) string {
	if names == nil {
		return "(all)"
	}
	return cmp.Or(strings.Join(names, ","), "(none)")
}

func formatOwn(own bool) string {
	if own {
		return "own"
	}
	return "all"
}

func formatExpiry(at time.Time) string {
	switch {
	case at.IsZero():
		return "never"
	case time.Now().After(at):
		return formatTime(at) + " (expired)"
	}
	return formatTime(at)
}
