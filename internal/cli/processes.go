package cli

import (
	"context"
	"math"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/yurt-sandbox/yurt/api/client"
)

func init() {
	register(groupInside, psCommand)
	register(groupInside, attachCommand)
	register(groupInside, signalCommand)
}

func parsePID(text string) (int, error) { return parseNumber("PID", text, 1, math.MaxInt32) }

func psCommand(a *App) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "ps [flags] ID",
		Short: "List the commands that are running in a sandbox",
		Args:  takes("ID"),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			commands, err := c.Commands(args[0]).List(ctx)
			if err != nil {
				return err
			}
			rows := [][]string{{"PID", "COMMAND"}}
			for _, command := range commands {
				rows = append(rows, []string{strconv.Itoa(command.PID), strings.Join(command.Command, " ")})
			}
			return a.show(asJSON, commands, rows)
		}),
	}
	jsonFlag(cmd, &asJSON)
	return cmd
}

func attachCommand(a *App) *cobra.Command {
	s := session{app: a}
	cmd := &cobra.Command{
		Use:   "attach [flags] ID PID",
		Short: "Follow a running command, and exit with its status",
		Long:  "Follow a running command from now on, and exit with its status. Ctrl-C leaves it running.",
		Args:  takes("ID", "PID"),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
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
	return passesStatus(cmd)
}

func signalCommand(a *App) *cobra.Command {
	return &cobra.Command{
		Use:     "signal ID PID [SIGNAL]",
		Short:   "Send a signal to a running command",
		Long:    "Send a signal to a running command: TERM by default. KILL also reaches all that the command started.",
		Example: "  yurt signal $id 214 KILL",
		Args:    takes("ID", "PID", "[SIGNAL]"),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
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
