// Package cmdline has what all of yurt's commands share: their streams, their flags and arguments, and their errors.
// A command takes the arguments that its Use line names, unless it sets Args.
// It returns an error, and App.Run turns that into a message and an exit status.
package cmdline

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/yurt-sandbox/yurt/api/client"
	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/internal/cli/format"
)

// App is what a command may touch of the world outside it: the standard streams and the environment.
type App struct {
	In       io.Reader
	Out, Err io.Writer
	Getenv   func(string) string
	// JSON is set by --json.
	JSON bool
}

// Run runs one command line, reports any failure, and returns the exit status.
// Signals are left alone: a command that must clean up, or pass them on, catches them itself.
func (a *App) Run(ctx context.Context, root *cobra.Command, args []string) int {
	root.SilenceErrors, root.SilenceUsage = true, true
	root.SetIn(a.In)
	root.SetOut(a.Out)
	root.SetErr(a.Err)
	root.SetArgs(args)
	markUsageErrors(root)
	return a.report(root.ExecuteContextC(ctx))
}

// JSONFlag adds --json, which every command that lists or shows takes, and returns cmd.
func (a *App) JSONFlag(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().BoolVar(&a.JSON, "json", false, "print JSON")
	return cmd
}

// Show prints value with --json, and otherwise rows.
func (a *App) Show(value any, rows [][]string) error {
	if a.JSON {
		return a.PrintJSON(value)
	}
	return format.WriteTable(a.Out, rows)
}

// ShowLine prints one item of a stream on one line: value with --json, and otherwise text, which may quote a guest.
func (a *App) ShowLine(value any, text string) error {
	if a.JSON {
		return format.WriteJSON(a.Out, value, "")
	}
	_, err := fmt.Fprintln(a.Out, format.Printable(text))
	return err
}

func (a *App) PrintJSON(value any) error { return format.WriteJSON(a.Out, value, "  ") }

// Warnf writes one message of yurt's own to standard error. Its text may quote a guest.
func (a *App) Warnf(text string, args ...any) {
	lines := strings.Split(fmt.Sprintf(text, args...), "\n")
	for i, line := range lines {
		lines[i] = format.Printable(line)
	}
	fmt.Fprintf(a.Err, "yurt: %s\n", strings.Join(lines, "\n"))
}

// Each calls one for every argument. It reports each failure, and goes on.
func (a *App) Each(args []string, one func(string) error) error {
	var result error
	for _, arg := range args {
		err := one(arg)
		if hintFor(err) != "" { // the rest would fail alike
			return err
		}
		if err != nil {
			a.Warnf("%s", err)
			result = ExitStatus(StatusFailed)
		}
	}
	return result
}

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
