package user

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/yurt-sandbox/yurt/api/client"
	"github.com/yurt-sandbox/yurt/internal/cli/cmdline"
	"github.com/yurt-sandbox/yurt/internal/cli/format"
)

func Whoami(a *cmdline.App) *cobra.Command {
	return a.JSONFlag(&cobra.Command{
		Use:   "whoami",
		Short: "Show the tenant, key and rights of YURT_TOKEN",
		RunE: a.Shows(func(ctx context.Context, c *client.Client, _ []string) (any, [][]string, error) {
			caller, err := c.Whoami(ctx)
			return caller, [][]string{
				{"Tenant", caller.Tenant}, {"Key", caller.KeyID}, {"Name", format.OrDash(caller.KeyName)}, {"Role", caller.Role},
				{"Pools", format.Allowed(caller.Pools)}, {"Secrets", format.Allowed(caller.Secrets)},
				{"Sandboxes", format.Own(caller.Own)}, {"Expires", format.Expiry(caller.ExpiresAt)},
			}, err
		}),
	})
}
