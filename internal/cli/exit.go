package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
)

const (
	statusFailed = 1
	statusUsage  = 2
	// statusYurtFailed replaces both in verbs that exit with another program's status,
	// where 1 and 2 are that program's to use. env(1) and timeout(1) do the same.
	statusYurtFailed = 125
)

// exitStatus ends yurt with that status and no message.
type exitStatus int //nolint:errname // It is a command's result, passed on.

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

// usageError is a mistake on the command line. Only these are followed by the verb's usage.
type usageError struct{ error }

func usagef(format string, args ...any) error {
	return usageError{fmt.Errorf(format, args...)}
}

const annotationPassesStatus = "passes-status"

// passesStatus marks a verb that exits with another program's status, so that its own failures give statusYurtFailed.
func passesStatus(cmd *cobra.Command) *cobra.Command {
	cmd.Annotations = map[string]string{annotationPassesStatus: "true"}
	return cmd
}

func (a *App) report(cmd *cobra.Command, err error) int {
	if err == nil {
		return 0
	}
	if status, ok := errors.AsType[exitStatus](err); ok {
		return int(status)
	}
	a.warnf("%s%s", err, hintFor(err))
	status := statusFailed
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

// warnf writes one message of yurt's own to standard error. Its text may quote a guest.
func (a *App) warnf(format string, args ...any) {
	lines := strings.Split(fmt.Sprintf(format, args...), "\n")
	for i, line := range lines {
		lines[i] = printable(line)
	}
	fmt.Fprintf(a.Err, "yurt: %s\n", strings.Join(lines, "\n"))
}

// markUsageErrors makes bad flags, bad arguments and unknown verbs usageErrors in the whole tree.
// Left alone, cobra answers an unknown verb below the top level with help and status 0.
func markUsageErrors(cmd *cobra.Command) {
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { return usageError{err} })
	if !cmd.Runnable() {
		cmd.Args = noUnknownVerb
		cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	}
	if check := cmd.Args; check != nil {
		cmd.Args = func(cmd *cobra.Command, args []string) error {
			if err := check(cmd, args); err != nil {
				return usageError{err}
			}
			return nil
		}
	}
	for _, child := range cmd.Commands() {
		markUsageErrors(child)
	}
}

func noUnknownVerb(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	cmd.SuggestionsMinimumDistance = 2
	if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
		return fmt.Errorf("unknown command %q; did you mean %s?", args[0], strings.Join(near, " or "))
	}
	return fmt.Errorf("unknown command %q", args[0])
}

// takes checks the number of arguments, and names the one that is missing.
// A name in brackets is optional, and a last name that ends in "..." may repeat.
func takes(names ...string) cobra.PositionalArgs {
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
