package user

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/yurt-sandbox/yurt/api/client"
	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/internal/cli/cmdline"
)

const passThroughHelp = `No shell is involved. Input, output, signals and the exit status pass through, and the
sandbox does not time out while the command is attached. A second Ctrl-C kills the command.
yurt's own statuses are 124 (--time-limit), 125 (yurt failed), 126 (cannot run) and 127 (not found).`

type execOptions struct {
	request   model.CommandRequest
	tty       bool
	timeLimit cmdline.DurationFlag
}

func placeFlags(cmd *cobra.Command, request *model.CommandRequest) {
	cmd.Flags().StringVarP(&request.User, "user", "u", "", "run as this `user`, such as root (default: the template's)")
	cmd.Flags().StringVarP(&request.Cwd, "workdir", "w", "", "run in this `directory` (default: the user's home)")
}

func execFlags(cmd *cobra.Command, o *execOptions) {
	flags := cmd.Flags()
	flags.SetInterspersed(false) // flags after the program's name are the program's
	placeFlags(cmd, &o.request)
	flags.BoolVarP(&o.tty, "tty", "t", false, "run on a terminal")
	flags.BoolVarP(&o.request.Stdin, "stdin", "i", true, "pass standard input on; --stdin=false gives /dev/null")
	flags.Var(&o.timeLimit, "time-limit", "kill the command after this long")
}

func commandRequest(a *cmdline.App, o *execOptions, argv []string) (model.CommandRequest, error) {
	request := o.request
	request.Command, request.TimeoutSeconds = argv, o.timeLimit.Seconds()
	for _, arg := range argv {
		if !utf8.ValidString(arg) {
			return request, cmdline.Usagef("the argument %q is %w", arg, errNotUTF8)
		}
	}
	if o.tty {
		request.Terminal = new(terminalSize(a))
		if request.Env == nil {
			request.Env = map[string]string{}
		}
		// The guest may have no description of the user's terminal, but nearly every terminal can act as an xterm.
		request.Env["TERM"] = cmp.Or(request.Env["TERM"], "xterm-256color")
	}
	return request, nil
}

// execute runs a command as if it were local.
func execute(ctx context.Context, a *cmdline.App, c *client.Client, id string, request model.CommandRequest, signals <-chan os.Signal) error {
	s := session{app: a, client: c, id: id, signals: signals, owned: true, input: request.Stdin, terminal: request.Terminal != nil}
	var started atomic.Pointer[client.Process]
	err := s.run(ctx, func(ctx context.Context) (*client.Process, error) {
		process, err := c.Start(ctx, id, request)
		started.Store(process)
		return process, err
	})
	// Last, where the command's output does not bury it and a terminal is no longer raw.
	if process := started.Load(); process != nil {
		tellUndo(a, id, process.Checkpoint)
	}
	return startFailure(a, request, err)
}

func tellUndo(a *cmdline.App, id, checkpoint string) {
	if checkpoint != "" {
		a.Warnf("to undo this step: %s", rewindLine(id, checkpoint))
	}
}

// startFailure gives a program that could not start the status that a shell would.
func startFailure(a *cmdline.App, request model.CommandRequest, err error) error {
	status, ok := map[string]cmdline.ExitStatus{model.CodeNotExecutable: 126, model.CodeProgramNotFound: 127}[client.Code(err)]
	if !ok {
		return err
	}
	a.Warnf("%s", err)
	if strings.Contains(request.Command[0], " ") {
		a.Warnf("no shell splits the command: give its words apart, or use sh -c 'COMMAND'")
	}
	return status
}

func Exec(a *cmdline.App) *cobra.Command {
	var o execOptions
	var background bool
	cmd := &cobra.Command{
		Use:   "exec [flags] ID -- COMMAND [ARG...]",
		Short: "Run a command in a sandbox",
		Long:  "Run a command in a sandbox.\n\n" + passThroughHelp,
		Example: `  yurt exec $id -- ls -l
  yurt exec --user root $id -- apt-get update
  yurt exec --checkpoint $id -- ./migrate.sh
  yurt exec --background $id -- python3 -m http.server 8000`,
		Args: func(cmd *cobra.Command, args []string) error {
			if cmd.ArgsLenAtDash() == 0 { // as an unset variable leaves it
				return errors.New("missing ID before --")
			}
			return cmdline.Takes("ID", "COMMAND...")(cmd, args)
		},
	}
	cmd.RunE = a.WithClient(func(ctx context.Context, c *client.Client, args []string) error {
		// Parsing stopped at the id, and more flags may follow it.
		id, flags := args[0], cmd.Flags()
		if err := flags.Parse(args[1:]); err != nil {
			return cmdline.Usagef("%w", err)
		}
		if flags.Changed("help") {
			return cmd.Help()
		}
		if flags.NArg() == 0 {
			return cmdline.Usagef("missing COMMAND")
		}
		request, err := commandRequest(a, &o, flags.Args())
		if err != nil {
			return err
		}
		if background {
			request.Stdin = request.Stdin && flags.Changed("stdin")
			command, err := c.StartBackground(ctx, id, request)
			if err == nil {
				tellUndo(a, id, command.Checkpoint)
				_, err = fmt.Fprintln(a.Out, command.PID)
			}
			return startFailure(a, request, err)
		}
		signals, release := catchSignals()
		defer release()
		return execute(ctx, a, c, id, request, signals)
	})
	execFlags(cmd, &o)
	envFlag(a, cmd, &o.request.Env)
	cmd.Flags().BoolVar(&o.request.Checkpoint, "checkpoint", false, "take a snapshot first, and say how to rewind to it")
	cmd.Flags().BoolVarP(&background, "background", "d", false, "print its PID and leave it running; with -i its input stays open for 'yurt attach'")
	return cmdline.PassesStatus(cmd)
}

func Shell(a *cmdline.App) *cobra.Command {
	o := execOptions{request: model.CommandRequest{Stdin: true}}
	cmd := &cobra.Command{
		Use:   "shell [flags] ID",
		Short: "Open a shell in a sandbox",
		Long:  "Open a login shell in a sandbox. If standard input is not a terminal, it is run as a script.",
		RunE: a.WithClient(func(ctx context.Context, c *client.Client, args []string) error {
			_, o.tty = terminal(a.In)
			request, err := commandRequest(a, &o, []string{"bash", "--login"})
			if err != nil {
				return err
			}
			signals, release := catchSignals()
			defer release()
			return execute(ctx, a, c, args[0], request, signals)
		}),
	}
	placeFlags(cmd, &o.request)
	envFlag(a, cmd, &o.request.Env)
	return cmdline.PassesStatus(cmd)
}

func parsePID(text string) (int, error) { return parseNumber("PID", text, 1, math.MaxInt32) }

func PS(a *cmdline.App) *cobra.Command {
	return a.JSONFlag(&cobra.Command{
		Use:   "ps [flags] ID",
		Short: "List the commands that are running in a sandbox",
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
