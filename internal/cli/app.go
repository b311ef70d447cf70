// Package cli is the yurt command.
//
// Each verb lives in its own file and adds itself with register, so a verb that only
// exists on Linux needs nothing but a build tag. Verbs return errors; exit.go turns them into statuses.
package cli

import (
	"context"
	"io"
	"os"

	"github.com/spf13/cobra"

	release "github.com/yurt-sandbox/yurt/internal/version"
)

// App is what a verb may touch of the world outside it.
type App struct {
	In       io.Reader
	Out, Err io.Writer
	Getenv   func(string) string
}

// Main runs the command line of this process and returns its exit status.
func Main() int {
	app := &App{In: os.Stdin, Out: os.Stdout, Err: os.Stderr, Getenv: os.Getenv}
	return app.Run(context.Background(), os.Args[1:])
}

// Run runs one command line, reports any failure, and returns the exit status.
// Signals are left alone: a verb that must clean up, or pass them on, catches them itself.
func (a *App) Run(ctx context.Context, args []string) int {
	root := a.Root()
	root.SetArgs(args)
	cmd, err := root.ExecuteContextC(ctx)
	return a.report(cmd, err)
}

// The headings of `yurt --help`.
const (
	groupSandboxes = "Sandboxes"
	groupInside    = "Inside a sandbox"
	groupTime      = "Pausing and going back"
	groupTemplates = "Your own environment"
	groupAccess    = "Network and secrets"
	groupOperate   = "Running yurt"
)

type verb struct {
	group string
	build func(*App) *cobra.Command
}

var verbs []verb

// register adds a top-level verb. Call it from an init function.
func register(group string, build func(*App) *cobra.Command) {
	verbs = append(verbs, verb{group, build})
}

// Root returns the tree of all commands.
func (a *App) Root() *cobra.Command {
	root := &cobra.Command{
		Use:   "yurt",
		Short: "Run untrusted code in microVMs",
		Example: `  sudo yurt dev                 start everything on this machine
  eval "$(yurt env)"            in another terminal: point yurt at it
  yurt run -- uname -a          run a command in a new sandbox`,
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetIn(a.In)
	root.SetOut(a.Out)
	root.SetErr(a.Err)
	for _, group := range []string{groupSandboxes, groupInside, groupTime, groupTemplates, groupAccess, groupOperate} {
		for _, v := range verbs {
			if v.group != group {
				continue
			}
			if !root.ContainsGroup(group) {
				root.AddGroup(&cobra.Group{ID: group, Title: group + ":"})
			}
			cmd := v.build(a)
			cmd.GroupID = group
			root.AddCommand(cmd)
		}
	}
	markUsageErrors(root)
	return root
}

func version() string { return release.String() }
