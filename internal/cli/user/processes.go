package user

import (
	"context"
	"math"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/yurt-sandbox/yurt/api/client"
	"github.com/yurt-sandbox/yurt/internal/cli/cmdline"
)

func parsePID(text string) (int, error) { return parseNumber("PID", text, 1, math.MaxInt32) }

func PS(a *cmdline.App) *cobra.Command {
	return a.JSONFlag(&cobra.Command{
		Use:   "ps [flags] ID",
		Short: "List the commands that are running in a sandbox",
		Args:  cmdline.Takes("ID"),
		RunE: a.Shows(func(ctx context.Context, c *client.Client, args []string) (any, [][]string, error) {
			commands, err := c.Commands(args[0]).List(ctx)
			rows := [][]string{{"PID", "COMMAND"}}
			for _, command := range commands {
				rows = append(rows, []string{strconv.Itoa(command.PID), strings.Join(command.Command, " ")})
			}
			return commands, rows, err
		}),
	})
}

func Attach(a *cmdline.App) *cobra.Command {
	s := session{app: a}
	cmd := &cobra.Command{
		Use:   "attach [flags] ID PID",
		Short: "Follow a running command, and exit with its status",
		Long:  "Follow a running command from now on, and exit with its status. Ctrl-C leaves it running.",
		Args:  cmdline.Takes("ID", "PID"),
		RunE: a.WithClient(func(ctx context.Context, c *client.Client, args []string) error {
			pid, err := parsePID(args[1])
			if err != nil {
				return err
			}
			signals, release := catchSignals()
			defer release()
			s.client, s.id, s.signals, s.input = c, args[0], signals, s.input || s.terminal
			return s.run(ctx, func(ctx context.Context) (*client.Process, error) { return c.Commands(s.id).Attach(ctx, pid) })
		}),
	}
	cmd.Flags().BoolVarP(&s.input, "stdin", "i", false, "pass standard input on")
	cmd.Flags().BoolVarP(&s.terminal, "tty", "t", false, "pass every key on, Ctrl-C too, to a command that runs on a terminal")
	return cmdline.PassesStatus(cmd)
}

func Signal(a *cmdline.App) *cobra.Command {
	return &cobra.Command{
		Use:     "signal ID PID [SIGNAL]",
		Short:   "Send a signal to a running command",
		Long:    "Send a signal to a running command: TERM by default. KILL also reaches all that the command started.",
		Example: "  yurt signal $id 214 KILL",
		Args:    cmdline.Takes("ID", "PID", "[SIGNAL]"),
		RunE: a.WithClient(func(ctx context.Context, c *client.Client, args []string) error {
			pid, err := parsePID(args[1])
			if err != nil {
				return err
			}
			signal := "TERM"
			if len(args) > 2 {
				signal = args[2]
			}
			return c.Commands(args[0]).Signal(ctx, pid, signal)
		}),
	}
}
