package user

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/yurt-sandbox/yurt/api/client"
	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/internal/cli/cmdline"
	"github.com/yurt-sandbox/yurt/internal/cli/format"
)

func Whoami(a *cmdline.App) *cobra.Command {
	return a.JSONFlag(&cobra.Command{
		Use:   "whoami",
		Short: "Show the tenant, key and rights of YURT_TOKEN",
		Args:  cmdline.Takes(),
		RunE: a.Shows(func(ctx context.Context, c *client.Client, _ []string) (any, [][]string, error) {
			caller, err := c.Whoami(ctx)
			return caller, callerRows(caller), err
		}),
	})
}

func callerRows(c model.Caller) [][]string {
	return [][]string{
		{"Tenant", c.Tenant}, {"Key", c.KeyID},
		{"Name", format.OrDash(c.KeyName)}, {"Role", c.Role}, {"Pools", format.Allowed(c.Pools)}, {"Secrets", format.Allowed(c.Secrets)},
		{"Sandboxes", format.Own(c.Own)}, {"Expires", format.Expiry(c.ExpiresAt)},
	}
}
