package cmdline

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/yurt-sandbox/yurt/api/client"
	"github.com/yurt-sandbox/yurt/api/model"
)

// StartHint ends the message about a variable that `yurt env` would have set.
const StartHint = `To run yurt on this machine, start 'yurt dev' as root, then in this shell: eval "$(yurt env)"`

// WithClient makes the body of a command that calls the API which the environment names.
func (a *App) WithClient(run func(ctx context.Context, c *client.Client, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		for _, name := range []string{"YURT_ADDR", "YURT_TOKEN"} {
			if a.Getenv(name) == "" {
				return fmt.Errorf("%s is not set.\n%s", name, StartHint)
			}
		}
		c, err := client.New(a.Getenv("YURT_ADDR"), strings.TrimSpace(a.Getenv("YURT_TOKEN")))
		if err != nil {
			return fmt.Errorf("YURT_ADDR: %w", err)
		}
		return run(cmd.Context(), c, args)
	}
}

// Shows makes the body of a command that asks the API for a value, and passes it to Show. After an error it prints nothing.
func (a *App) Shows(ask func(ctx context.Context, c *client.Client, args []string) (value any, rows [][]string, err error)) func(*cobra.Command, []string) error {
	return a.WithClient(func(ctx context.Context, c *client.Client, args []string) error {
		value, rows, err := ask(ctx, c, args)
		if err != nil {
			return err
		}
		return a.Show(value, rows)
	})
}

// hintFor adds the fix to the errors whose fix lies on this side of the API.
func hintFor(err error) string {
	switch {
	case errors.Is(err, client.ErrUnreachable):
		return "\nCheck YURT_ADDR. " + StartHint
	case client.Code(err) == model.CodeUnauthenticated:
		return "\nCheck YURT_TOKEN. For 'yurt dev', this sets it: eval \"$(yurt env)\""
	}
	return ""
}
