// Package cli is the yurt command. It lists the commands, which packages user, operator and doctor implement.
package cli

import (
	"context"
	"os"

	"github.com/spf13/cobra"

	"github.com/yurt-sandbox/yurt/internal/cli/cmdline"
	"github.com/yurt-sandbox/yurt/internal/cli/doctor"
	"github.com/yurt-sandbox/yurt/internal/cli/operator"
	"github.com/yurt-sandbox/yurt/internal/cli/user"
	"github.com/yurt-sandbox/yurt/internal/version"
)

type commands []func(*cmdline.App) *cobra.Command

// groups has every top-level command, under its heading in `yurt --help`.
var groups = []struct {
	title    string
	commands commands
}{
	{"Sandboxes", commands{user.Run, user.Create, user.List, user.Inspect, user.Timeout, user.Kill, user.Logs, user.Metrics, user.Events}},
	{"Inside a sandbox", commands{user.Exec, user.Shell, user.Copy, user.File, user.PS, user.Attach, user.Signal, user.Forward}},
	{"Pausing and going back", commands{user.Pause, user.Resume, user.Fork, user.Snapshot, user.History, user.Rewind, user.Diff}},
	{"Your own environment", commands{user.Template}},
	{"Network and secrets", commands{user.Egress, user.Secret, user.TrafficToken, user.Whoami}},
	{"Running yurt", commands{
		operator.Dev, operator.Env, operator.Install, operator.API, operator.Tenant,
		operator.Key, operator.Node, operator.Store, operator.Vault,
		doctor.Command, user.Bench, user.Pool,
	}},
}

// Main runs the command line of this process and returns its exit status.
func Main() int {
	app := &cmdline.App{In: os.Stdin, Out: os.Stdout, Err: os.Stderr, Getenv: os.Getenv}
	return app.Run(context.Background(), Root(app), os.Args[1:])
}

func Root(app *cmdline.App) *cobra.Command {
	root := &cobra.Command{
		Use:   "yurt",
		Short: "Run untrusted code in microVMs",
		Example: `  sudo yurt dev                 start everything on this machine
  eval "$(yurt env)"            in another terminal: point yurt at it
  yurt run -- uname -a          run a command in a new sandbox`,
		Version: version.String(),
	}
	for _, group := range groups {
		root.AddGroup(&cobra.Group{ID: group.title, Title: group.title + ":"})
		for _, build := range group.commands {
			cmd := build(app)
			cmd.GroupID = group.title
			root.AddCommand(cmd)
		}
	}
	return root
}
