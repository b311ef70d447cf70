// Package cmdline has what all of yurt's commands share: their streams, their flags and arguments, and their errors.
// A command returns an error, and App.Run turns that into a message and an exit status.
package cmdline

import (
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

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

// PrintJSON prints value with indentation.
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
