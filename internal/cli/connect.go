package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/yurt-sandbox/yurt/api/client"
	"github.com/yurt-sandbox/yurt/api/model"
)

const startHint = `To run yurt on this machine, start 'yurt dev' as root, then in this shell: eval "$(yurt env)"`

// client returns a client of the API that the environment names.
func (a *App) client() (*client.Client, error) {
	for _, name := range []string{"YURT_ADDR", "YURT_TOKEN"} {
		if a.Getenv(name) == "" {
			return nil, fmt.Errorf("%s is not set.\n%s", name, startHint)
		}
	}
	c, err := client.New(a.Getenv("YURT_ADDR"), strings.TrimSpace(a.Getenv("YURT_TOKEN")))
	if err != nil {
		return nil, fmt.Errorf("YURT_ADDR: %w", err)
	}
	return c, nil
}

// withClient makes the body of a verb that calls the API.
func (a *App) withClient(run func(ctx context.Context, c *client.Client, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		c, err := a.client()
		if err != nil {
			return err
		}
		return run(cmd.Context(), c, args)
	}
}

// hintFor adds the fix to the errors whose fix lies on this side of the API.
func hintFor(err error) string {
	switch {
	case errors.Is(err, client.ErrUnreachable):
		return "\nCheck YURT_ADDR. " + startHint
	case client.Code(err) == model.CodeUnauthenticated:
		return "\nCheck YURT_TOKEN. For 'yurt dev', this sets it: eval \"$(yurt env)\""
	}
	return ""
}

// each applies a verb to all its arguments, past any that fail.
func (a *App) each(args []string, one func(string) error) error {
	var result error
	for _, arg := range args {
		err := one(arg)
		if hintFor(err) != "" { // the rest would fail alike
			return err
		}
		if err != nil {
			a.warnf("%s", err)
			result = exitStatus(statusFailed)
		}
	}
	return result
}

func init() { register(groupAccess, whoamiCommand) }

func whoamiCommand(a *App) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "whoami",
		Short: "Show the tenant, key and rights of YURT_TOKEN",
		Args:  takes(),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, _ []string) error {
			caller, err := c.Whoami(ctx)
			if err != nil {
				return err
			}
			return a.show(asJSON, caller, callerRows(caller))
		}),
	}
	jsonFlag(cmd, &asJSON)
	return cmd
}
