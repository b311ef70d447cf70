package cmdline

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
)

const (
	// StatusFailed is the status of a command that could not do its work.
	StatusFailed = 1
	statusUsage  = 2
	// statusYurtFailed replaces the statuses 1 and 2 in commands that exit with another program's status, since that program may use
	// them. env(1) and timeout(1) do the same.
	statusYurtFailed = 125
)

// ExitStatus ends yurt with that status and no message.
type ExitStatus int //nolint:errname // It is a command's result, passed on.

func (s ExitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

// usageError is a mistake on the command line. Only these are followed by the command's usage.
type usageError struct{ error }

func Usagef(format string, args ...any) error {
	return usageError{fmt.Errorf(format, args...)}
}

const annotationPassesStatus = "passes-status"

// PassesStatus marks a command that exits with another program's status, so that its own failures give statusYurtFailed.
func PassesStatus(cmd *cobra.Command) *cobra.Command {
	cmd.Annotations = map[string]string{annotationPassesStatus: "true"}
	return cmd
}

func (a *App) report(cmd *cobra.Command, err error) int {
	if err == nil {
		return 0
	}
	if status, ok := errors.AsType[ExitStatus](err); ok {
		return int(status)
	}
	a.Warnf("%s%s", err, hintFor(err))
	status := StatusFailed
	if _, ok := errors.AsType[usageError](err); ok {
		status = statusUsage
		if !cmd.HasSubCommands() {
			fmt.Fprintf(a.Err, "Usage: %s\n", cmd.UseLine())
		}
		fmt.Fprintf(a.Err, "Run '%s --help' for more.\n", cmd.CommandPath())
	}
	if cmd.Annotations[annotationPassesStatus] != "" {
		return statusYurtFailed
	}
	return status
}

// markUsageErrors makes bad flags, bad arguments and unknown commands usageErrors in the whole tree.
// Left alone, cobra answers an unknown command below the top level with help and status 0.
// A command that sets no Args takes the arguments that its Use line names.
func markUsageErrors(cmd *cobra.Command) {
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { return usageError{err} })
	if !cmd.Runnable() {
		cmd.Args = noUnknownCommand
		cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	} else if cmd.Args == nil {
		names := strings.Fields(strings.Replace(cmd.Use, "[flags]", "", 1))
		cmd.Args = Takes(names[1:]...)
	}
	check := cmd.Args
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if err := check(cmd, args); err != nil {
			return usageError{err}
		}
		return nil
	}
	for _, child := range cmd.Commands() {
		markUsageErrors(child)
	}
}

func noUnknownCommand(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	cmd.SuggestionsMinimumDistance = 2
	if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
		return fmt.Errorf("unknown command %q; did you mean %s?", args[0], strings.Join(near, " or "))
	}
	return fmt.Errorf("unknown command %q", args[0])
}

// Takes checks the number of arguments, and names the one that is missing.
// A name in brackets is optional, and a last name that ends in "..." may repeat.
func Takes(names ...string) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		if len(args) < len(names) && !strings.HasPrefix(names[len(args)], "[") {
			return fmt.Errorf("missing %s", strings.TrimSuffix(names[len(args)], "..."))
		}
		repeats := len(names) > 0 && strings.Contains(names[len(names)-1], "...")
		if len(args) > len(names) && !repeats {
			return fmt.Errorf("unexpected argument %q", args[len(names)])
		}
		for i, arg := range args[:min(len(args), len(names))] {
			if arg == "" { // most often a variable that a failed command left unset
				return fmt.Errorf("%s is empty", strings.Trim(names[i], "[.]"))
			}
		}
		return nil
	}
}
